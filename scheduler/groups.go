package scheduler

import (
	"context"
	"errors"
	"path/filepath"

	"skerry.dev/skerry/region/consensus/raftlog"
)

// A Group is one of the two Raft groups that a scheduler can be in.
type Group struct{ folder, Protocol string }

// The groups.
var (
	RegionGroup     = Group{"region", "skerry-region/1"}
	FederationGroup = Group{"federation", "skerry-federation/1"}
)

// Dir is where a scheduler keeps the group's log, given its own directory.
func (g Group) Dir(schedulerDir string) string { return filepath.Join(schedulerDir, g.folder) }

// acrossEras runs a scheduler again, as a newcomer, whenever one of its groups turns out to
// have been restored or recovered without it.
func acrossEras(ctx context.Context, run func(ctx context.Context, stop func(error)) error) error {
	for {
		life, end := context.WithCancelCause(ctx)
		err := run(life, end)
		end(nil)
		if err != nil || ctx.Err() != nil || !errors.Is(context.Cause(life), raftlog.ErrSuperseded) {
			return err
		}
	}
}
