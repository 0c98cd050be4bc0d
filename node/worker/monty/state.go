package monty

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"skerry.dev/skerry/node/worker/monty/source"
)

// A state is what a context has beside Monty's dump. Only the worker program that wrote it reads it,
// since a snapshot keeps its image.
type state struct {
	// Feeds is how many pieces of code Monty has been given, and so the number of the next.
	Feeds int `json:"feeds"`
	// Sources describe the feeds that are cells, for as long as some of their code may still run.
	Sources    map[int]cellSource `json:"sources,omitempty"`
	HasHelpers bool               `json:"hasHelpers,omitzero"`
	// Cwd is the last one that a cell came with. Code may have changed directory since.
	Cwd string `json:"cwd"`
	// Variables are those that code has set, or with nil removed.
	Variables map[string]*string `json:"variables,omitempty"`
	Seeding   source.Seeding     `json:"seeding,omitzero"`
	Environ   source.Environ     `json:"environ,omitzero"`
	// Unread are the last files that have been opened as text, and not yet read.
	Unread []string `json:"unread,omitempty"`
	// ToolCalls is how many there have been, and so the ID of the last.
	ToolCalls uint64 `json:"toolCalls,omitzero"`
	Cell      *cell  `json:"cell,omitempty"`
}

type cellSource struct {
	Count  int32         `json:"count"`
	Scopes source.Scopes `json:"scopes,omitempty"`
}

// A cell is one that is under way.
type cell struct {
	Count        int32             `json:"count"`
	Feed         int               `json:"feed"`
	HasValue     bool              `json:"hasValue"`
	HasFunctions bool              `json:"hasFunctions"`
	Env          map[string]string `json:"env"`
	// Tools has the help for each tool, by its name.
	Tools map[string]string `json:"tools"`
	// Hidden are the names of what tools hide.
	Hidden []string `json:"hidden"`
	// Waits go by Monty's IDs of calls.
	Waits map[uint32]*wait `json:"waits"`
	// Failed are the tools that have raised an exception.
	Failed []string `json:"failed"`
}

// A wait is a sleep or a call of a tool, until the code has been given its outcome.
type wait struct {
	// WakeAt is the end of a sleep, in Unix nanoseconds.
	WakeAt int64 `json:"wakeAt,omitzero"`

	Tool   string     `json:"tool,omitzero"`
	CallID uint64     `json:"callID,omitzero"`
	Result []byte     `json:"result,omitzero"`
	Error  *toolError `json:"error,omitzero"`
}

func (w *wait) isOver(now int64) bool {
	return w.Tool == "" && w.WakeAt <= now || w.Result != nil || w.Error != nil
}

const lengthBytes = 4

// encode returns the dump, the state as JSON, and the length of that. The dump comes first so that
// a change of the rest does not move its pages.
func (s *state) encode(dump []byte) ([]byte, error) {
	own, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	return binary.LittleEndian.AppendUint32(append(dump, own...), uint32(len(own))), nil
}

func decodeState(saved []byte) (s state, dump []byte, _ error) {
	s = state{Sources: map[int]cellSource{}, Variables: map[string]*string{}}
	if len(saved) == 0 {
		return s, nil, nil
	}
	end := len(saved) - lengthBytes
	if end < 0 || int(binary.LittleEndian.Uint32(saved[end:])) > end {
		return state{}, nil, errors.New("the Python context's saved state is cut short")
	}
	start := end - int(binary.LittleEndian.Uint32(saved[end:]))
	if err := json.Unmarshal(saved[start:end], &s); err != nil {
		return state{}, nil, fmt.Errorf("reading the Python context's saved state: %w", err)
	}
	return s, saved[:start], nil
}

// feedPrefix starts the name that Monty gives to a feed as a file.
const feedPrefix = "<python-input-"

// sourceOf finds a cell by Monty's name for its file.
func (s *state) sourceOf(file string) (_ cellSource, found bool) {
	number, isFeed := strings.CutPrefix(file, feedPrefix)
	feed, err := strconv.Atoi(strings.TrimSuffix(number, ">"))
	if !isFeed || err != nil {
		return cellSource{}, false
	}
	src, found := s.Sources[feed]
	return src, found
}

// environment returns the variables of a cell. Its own hide those that code has set, which hide the sandbox's.
func (s *state) environment(ofSandbox, ofCell map[string]string) map[string]string {
	env := map[string]string{}
	maps.Copy(env, ofSandbox)
	for name, value := range s.Variables {
		setVariable(env, name, value)
	}
	maps.Copy(env, ofCell)
	return env
}

func setVariable(env map[string]string, name string, value *string) {
	if value == nil {
		delete(env, name)
	} else {
		env[name] = *value
	}
}
