package state

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/proto/stored/storedtest"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/consensus/raftlog/raftlogtest"
)

// The fixture is a snapshot of a record with two parts, one of which was added twice.
func TestPartsFixtures(t *testing.T) {
	const (
		runtime = `kind: KIND_RUNTIME name: "v1+1" digest: "r" architecture: "amd64"`
		image   = `name: "0123" digest: "i" architecture: "amd64"`
	)
	storedtest.Each(t, "region-parts", Format, func(t *testing.T, dir string) {
		var entries []proto.Message
		for _, text := range []string{`add_parts {parts {` + runtime + `}}`,
			`add_parts {parts {` + runtime + `} parts {` + image + `}}`} {
			entry := storedtest.Parse[statepb.Entry](t, text)
			entry.Format = Format
			entries = append(entries, entry)
		}
		raftlogtest.Write(t, dir, New(), true, entries)
	}, func(t *testing.T, dir string) {
		store := New()
		storedtest.Check(t, raftlogtest.Run(t, dir, store, 0, func(*raftlog.Log) {}))
		if len(store.Parts()) != 2 {
			t.Fatalf("it has %v", store.Parts())
		}
		storedtest.Holds(t, store.Parts()[0], runtime)
		storedtest.Holds(t, store.Parts()[1], image)
	})
}
