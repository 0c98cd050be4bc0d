// Package statetest gives tests a region's record without Raft.
package statetest

import (
	"testing"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/proto/stored/storedtest"
	"skerry.dev/skerry/scheduler/state"
)

// Apply applies entries in protobuf's text format. It fails the test if one is refused.
func Apply(t *testing.T, record *state.Store, entries ...string) {
	t.Helper()
	for _, text := range entries {
		entry := storedtest.Parse[statepb.Entry](t, text)
		entry.Format = state.Format
		data, err := proto.Marshal(entry)
		storedtest.Check(t, err)
		if err, isRefused := record.Apply(&raft.Log{Data: data}).(error); isRefused {
			t.Fatalf("%s: %v", text, err)
		}
	}
}
