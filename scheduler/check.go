package scheduler

import (
	"errors"
	"fmt"
	"time"

	"skerry.dev/skerry/scheduler/placement"
)

// Check finds a setting that is out of range, before anything is started.
func (cfg Config) Check() error {
	var errs []error
	if cfg.NodeGrace != 0 && cfg.NodeGrace < placement.QuietAfter {
		errs = append(errs, fmt.Errorf("--node-grace: a node's grace period must be at least %s", placement.QuietAfter))
	}
	if cfg.PausedRetention != 0 && cfg.PausedRetention < time.Second {
		errs = append(errs, errors.New("--paused-retention must be 0, for no limit, or at least 1s"))
	}
	return errors.Join(errs...)
}
