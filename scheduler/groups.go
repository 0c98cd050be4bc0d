package scheduler

import "path/filepath"

// A Group is one of the two Raft groups that a scheduler can be in.
type Group struct {
	// name is that of its folder, and its label in metrics.
	name     string
	Protocol string
}

// The groups.
var (
	RegionGroup     = Group{"region", "skerry-region/1"}
	FederationGroup = Group{"federation", "skerry-federation/1"}
)

// Dir is where a scheduler keeps the group's log, given its own directory.
func (g Group) Dir(schedulerDir string) string { return filepath.Join(schedulerDir, g.name) }
