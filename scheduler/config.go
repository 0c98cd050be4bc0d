package scheduler

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/telemetry"
	"skerry.dev/skerry/scheduler/placement"
	"skerry.dev/skerry/scheduler/timelines"
)

// DefaultNodeGrace is how long a silent node that has no sandboxes stays listed.
const DefaultNodeGrace = 2 * time.Minute

// DefaultTimelineRetention is how long a timeline outlives its sandbox.
const DefaultTimelineRetention = timelines.DefaultRetention

// Config describes one scheduler.
type Config struct {
	// Credentials give the scheduler its name and region.
	Credentials *identity.Credentials
	Dir         string
	// Region has its name and position. Without a Place, it also lists this scheduler, with
	// the address that it listens on, and its peers.
	Region *directorypb.Region
	// Federation lists the federation's voters, if there is no Place. This scheduler may be one.
	Federation []*directorypb.Member
	// Place is set for a scheduler that init or join has made. It finds the others by itself.
	Place *joinpb.Place
	// NodeGrace is DefaultNodeGrace if zero.
	NodeGrace time.Duration
	// PausedRetention, if not zero, is the longest that a sandbox stays paused.
	PausedRetention time.Duration
	// TimelineRetention is how long a timeline outlives its sandbox. It is DefaultTimelineRetention if zero.
	TimelineRetention time.Duration
	// SnapshotEntries is how many log entries lie between snapshots, at the least. Zero means 8192.
	SnapshotEntries uint64
	Logger          *slog.Logger
	Telemetry       telemetry.Outputs
}

// Check finds a setting that is out of range, before anything is started.
func (cfg Config) Check() error {
	var errs []error
	if cfg.NodeGrace != 0 && cfg.NodeGrace < placement.QuietAfter {
		errs = append(errs, fmt.Errorf("--node-grace: a node's grace period must be at least %s", placement.QuietAfter))
	}
	if cfg.PausedRetention != 0 && cfg.PausedRetention < time.Second {
		errs = append(errs, errors.New("--paused-retention must be 0, for no limit, or at least 1s"))
	}
	if cfg.TimelineRetention != 0 && cfg.TimelineRetention < time.Second {
		errs = append(errs, errors.New("--timeline-retention must be at least 1s"))
	}
	return errors.Join(errs...)
}
