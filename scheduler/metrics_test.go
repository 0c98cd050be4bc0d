package scheduler

import (
	"testing"
	"time"

	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/scheduler/state"
)

func TestCensusOfDurableSandboxes(t *testing.T) {
	now := time.UnixMilli(1 << 40)
	taken := func(ago time.Duration) *schedulerpb.Checkpoint {
		return &schedulerpb.Checkpoint{Id: ago.String(), TakenUnixMs: now.Add(-ago).UnixMilli()}
	}
	idle := care{unchanged: true, looked: now.Add(-2 * time.Second)}
	for name, c := range map[string]struct {
		last, safe       *schedulerpb.Checkpoint
		care             care
		confined, paused bool
		want             census
	}{
		"being created":                  {want: census{running: 1}},
		"up to date":                     {last: taken(time.Second), safe: taken(time.Second), want: census{running: 1, protected: 1, oldest: time.Second}},
		"its standby is behind":          {last: taken(time.Second), safe: taken(time.Hour), want: census{running: 1, protected: 1, late: 1, oldest: time.Hour}},
		"idle":                           {last: taken(time.Hour), safe: taken(time.Hour), care: idle, want: census{running: 1, protected: 1, oldest: 2 * time.Second}},
		"idle, with a standby behind":    {last: taken(time.Minute), safe: taken(time.Hour), care: idle, want: census{running: 1, protected: 1, late: 1, oldest: time.Hour}},
		"paused":                         {last: taken(time.Hour), safe: taken(time.Hour), paused: true, want: census{paused: 1, protected: 1}},
		"without a standby":              {last: taken(time.Minute), want: census{running: 1, unprotected: 1, oldest: time.Minute}},
		"allowed no standby, and behind": {last: taken(time.Hour), confined: true, want: census{running: 1, confined: 1, late: 1, oldest: time.Hour}},
	} {
		s := &state.Sandbox{Durability: &schedulerpb.Durability{IntervalMs: 10_000, Last: c.last, Safe: c.safe}}
		protection := unprotected
		if c.safe != nil {
			protection = protected
		} else if c.confined {
			protection = confined
		}
		if c.paused {
			s.PausedUnixMs = 1
		}
		var got census
		got.add(s, c.care, protection, now)
		if got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
