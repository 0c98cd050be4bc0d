package cells

import (
	"strings"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/isolate/state"
	"skerry.dev/skerry/proto/isolatestatepb"
	"skerry.dev/skerry/proto/stored"
)

// Format is the version of a context's keys in the state.
const Format = 1

// KeyPrefix starts every key of the state that this package owns.
const KeyPrefix = "c/"

const recordSuffix = "/context"

// keys name the values of one context.
type keys struct {
	record  string // an isolatestatepb.Context
	pages   string // the engine's state, with holes where that is fresh
	staged  string // pages of a turn that is not saved yet
	backlog string // lines for the next cell's stream
}

func keysOf(id string) keys {
	stem := KeyPrefix + id
	return keys{stem + recordSuffix, stem + "/pages", stem + "/staged", stem + "/backlog"}
}

func savedContexts(s *state.State) (ids []string) {
	for _, key := range s.Keys(KeyPrefix) {
		if id, isRecord := strings.CutSuffix(key[len(KeyPrefix):], recordSuffix); isRecord {
			ids = append(ids, id)
		}
	}
	return ids
}

func (k keys) readRecord(s *state.State, into *isolatestatepb.Context) error {
	data, err := s.Get(k.record)
	if err != nil {
		return err
	}
	return stored.DecodeWhole(data, into, Format)
}

func (k keys) putRecord(record *isolatestatepb.Context) state.Change {
	data, _ := proto.Marshal(record) // its strings came as JSON, and so are UTF-8
	return state.Put(k.record, data)
}

func (k keys) deleteAll() []state.Change {
	return []state.Change{state.Delete(k.record), state.Delete(k.pages), state.Delete(k.staged), state.Delete(k.backlog)}
}
