package lifecycle

import (
	"context"
	"slices"
	"time"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
	"skerry.dev/skerry/scheduler/timelines"
)

// A Killer ends sandboxes. It takes no lock, so whatever it overtakes cleans up after itself.
type Killer struct {
	term       *term.Term
	nodes      *nodes.Client
	tombstones Tombstones
	timelines  *timelines.Service
}

// Kill commits first, since a sandbox that is stopped but still on record would look like a
// crash. The node need not be reachable.
func (k *Killer) Kill(ctx context.Context, ref *schedulerpb.Ref) error {
	s, err := k.term.Find(ref)
	if err != nil {
		return err
	}
	k.timelines.Conclude(ctx, s)
	removed, err := k.term.Remove(&statepb.Remove{Ids: []string{ref.Id}})
	if err != nil {
		return err
	}
	if len(removed) == 0 {
		return state.ErrNotFound
	}
	k.nodes.StopCopyOf(ctx, removed[0])
	return k.tombstones.CheckEnded(ctx, ref.Id, failure.InDoubt)
}

// WatchRevoked calls KillRevoked until the term ends, which also catches the creates that were
// under way when a key was revoked.
func (k *Killer) WatchRevoked() {
	for k.term.Sleep(time.Second) {
		_ = k.KillRevoked() // or the next leader does
	}
}

// KillRevoked ends the sandboxes of the API keys that were revoked along with theirs.
func (k *Killer) KillRevoked() error {
	const reason = "it was killed when the key that made it was revoked"
	var removed []*state.Sandbox
	// All are off the record before any node is waited for.
	defer func() {
		term.ForEach(removed, func(_ int, s *state.Sandbox) { k.nodes.StopCopyOf(k.term.Context(), s) })
	}()
	for batch := range slices.Chunk(k.term.Record.MadeBy(k.term.Directory.Current().KilledKeyIds), term.MaxBatch) {
		some, err := k.term.Remove(&statepb.Remove{Ids: batch, Reason: reason})
		if err != nil {
			return err
		}
		removed = append(removed, some...)
	}
	return nil
}
