package sandboxes

import (
	"errors"
	"slices"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"skerry.dev/skerry/node/reply"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
)

const (
	maxTombstones = 16384
	// maxEndedLogs is how many egress logs are kept after their copies.
	maxEndedLogs = 256
	// maxCrashes bounds an Inventory.
	maxCrashes = 256
)

// A Tombstone is what is left of a copy that has ended. It bars the copy's return.
type Tombstone struct {
	// Reason is empty if the copy was asked to end.
	Reason string
	Paused bool

	hadLog bool // its egress log was not empty
}

// tombstones has the latest. Table.mu guards it.
type tombstones struct {
	byID *simplelru.LRU[ID, Tombstone]
	logs *simplelru.LRU[ID, *networkpb.Log]
}

func newTombstones() tombstones {
	// These fail only for a size below one.
	byID, _ := simplelru.NewLRU[ID, Tombstone](maxTombstones, nil)
	logs, _ := simplelru.NewLRU[ID, *networkpb.Log](maxEndedLogs, nil)
	return tombstones{byID: byID, logs: logs}
}

// add also keeps the copy's egress log.
func (ts tombstones) add(c *Copy, tombstone Tombstone) {
	if c.instance != nil {
		if log := c.instance.Egress().Log(); len(log.Contacts) > 0 {
			ts.logs.Add(c.ID(), log)
			tombstone.hadLog = true
		}
	}
	ts.byID.Add(c.ID(), tombstone)
}

// refusal returns the answer to the placement of a copy that has ended, or else nil.
func (ts tombstones) refusal(id ID) *nodepb.Reply {
	tombstone, ok := ts.byID.Peek(id)
	switch {
	case !ok:
		return nil
	case tombstone.Reason != "":
		return reply.Failed(errors.New(tombstone.Reason))
	default:
		return reply.Stale()
	}
}

// crashes returns the latest copies that ended unasked, newest first.
func (ts tombstones) crashes() (crashes []*nodepb.Copy) {
	for _, id := range slices.Backward(ts.byID.Keys()) {
		if len(crashes) == maxCrashes {
			break
		}
		if tombstone, _ := ts.byID.Peek(id); tombstone.Reason != "" {
			crashes = append(crashes, &nodepb.Copy{SandboxId: id.Sandbox, Epoch: id.Epoch, CrashReason: tombstone.Reason})
		}
	}
	return crashes
}
