package nodes

import (
	"math/rand/v2"
	"slices"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/scheduler/placement"
)

// IsUnreachable is false of a node that a scheduler which has just started has not heard yet,
// and of one that is restarting.
func (c *Client) IsUnreachable(node string) bool {
	known := c.Fleet.Node(node)
	return known.Report != nil && !known.Reachable && !known.Restarting
}

// IsSilent is IsUnreachable, but also true of a node that has not been heard in ample time.
func (c *Client) IsSilent(node string) bool {
	if c.Fleet.Node(node).Report == nil {
		return c.HasHadTimeToHear()
	}
	return c.IsUnreachable(node)
}

// HasHadTimeToHear reports whether every node that runs should have reported in this term.
func (c *Client) HasHadTimeToHear() bool { return time.Since(c.term.Began) > placement.QuietAfter }

// IsRemoved reports whether an operator has removed a node from the region.
func (c *Client) IsRemoved(node string) bool {
	return c.term.Directory.Current().Removed(string(identity.Node), c.term.Region, node)
}

// HasStore reports whether a node is reachable, and has joined the region's store.
func (c *Client) HasStore(node placement.Node) bool { return node.HasJoined(c.term.Record.StoreID()) }

// WithStore returns the names of the nodes for which HasStore is true.
func (c *Client) WithStore() (names []string) {
	storeID := c.term.Record.StoreID()
	for _, node := range c.Fleet.Nodes() {
		if node.HasJoined(storeID) {
			names = append(names, node.Report.Node)
		}
	}
	return names
}

// StoreReader returns a node that can read the store: the one named, if it can.
func (c *Client) StoreReader(preferred string) (string, error) {
	if c.HasStore(c.Fleet.Node(preferred)) && !c.unanswered.Get(preferred) {
		return preferred, nil
	}
	return c.pickReader(c.WithStore())
}

// StoreReaderOtherThan returns a node that can read the store, and is not the one named.
func (c *Client) StoreReaderOtherThan(avoided string) (string, error) {
	return c.pickReader(slices.DeleteFunc(c.WithStore(), func(node string) bool { return node == avoided }))
}

func (c *Client) pickReader(names []string) (string, error) {
	if len(names) == 0 {
		return "", failure.Errorf(failure.Unavailable, "no node of region %s can read its store", c.term.Region)
	}
	return names[rand.IntN(len(names))], nil
}

// maxVersionLag is how long a node is left alone while only templates without a pool change. It needs
// nothing of those but the directory's version, which shows if the federation goes back in time.
const maxVersionLag = 5 * time.Second

// A syncMark says which of a node's agents has all that a version of the directory implies.
type syncMark struct {
	incarnation uint64
	directory   directorypb.Revision
	at          time.Time
}

// MarkSynced notes that the agent which made a report has been given a version of the directory.
func (c *Client) MarkSynced(node string, report *nodepb.Report, directory directorypb.Revision) {
	c.synced.Set(node, &syncMark{report.GetIncarnation(), directory, time.Now()})
}

// MarkUnsynced has a node synced again.
func (c *Client) MarkUnsynced(node string) { c.synced.Delete(node) }

// IsSynced reports whether the agent which made a report has what it needs of the current directory.
func (c *Client) IsSynced(report *nodepb.Report) bool {
	mark := c.synced.Get(report.GetNode())
	if mark == nil || mark.incarnation != report.GetIncarnation() {
		return false
	}
	then, now := mark.directory, c.term.Directory.Revision()
	if then.Settings.Version == now.Settings.Version {
		return true
	}
	needsNothing := now.SettingsVersion <= then.Settings.Version && now.Templates.HasPoolsOf(then.Templates)
	return needsNothing && time.Since(mark.at) < maxVersionLag
}

// Forget drops all that is known of a node.
func (c *Client) Forget(node string) {
	c.Fleet.Forget(node)
	c.synced.Delete(node)
	c.unanswered.Delete(node)
}
