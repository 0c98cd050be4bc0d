package nodes

import (
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/scheduler/term"
)

// addWatermark gives a command the record's watermark, unless that would overwrite the evidence
// that the record has gone back in time.
func (c *Client) addWatermark(node string, command *nodepb.Command) {
	report := c.Fleet.Node(node).Report
	history := c.term.Record.History()
	if report != nil && !c.term.Record.OperatorState().Quarantined && !history.Lacks(report.Watermark) {
		command.Watermark = history.Watermark
	}
}

// SendWatermark sends a command that does nothing else.
func (c *Client) SendWatermark(node string) { c.Drop(node) }

// CheckWatermark quarantines the region, and returns term.ErrQuarantined, if a node has seen a
// later record than this one.
func (c *Client) CheckWatermark(report *nodepb.Report) error {
	if c.term.Record.OperatorState().Quarantined { // a moment ago, for another node's sake
		return term.ErrQuarantined
	}
	// An empty node of another store has nothing to lose. It forgets its watermark if it joins ours.
	if report.GetStoreId() != c.term.Record.StoreID() && report.GetSandboxes() == 0 {
		return nil
	}
	return c.term.CheckWatermark("node "+report.GetNode(), report.GetWatermark())
}
