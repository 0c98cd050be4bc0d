package status

import (
	"testing"
	"time"

	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/scheduler/durable"
	"skerry.dev/skerry/scheduler/state"
)

func TestCensusOfDurableSandboxes(t *testing.T) {
	now := time.UnixMilli(1 << 40)
	taken := func(ago time.Duration) *schedulerpb.Checkpoint {
		return &schedulerpb.Checkpoint{Id: ago.String(), TakenUnixMs: now.Add(-ago).UnixMilli()}
	}
	second, minute, hour := taken(time.Second), taken(time.Minute), taken(time.Hour)
	idle := durable.Status{Unchanged: true, CheckedAt: now.Add(-2 * time.Second)}
	for name, c := range map[string]struct {
		last, safe *schedulerpb.Checkpoint
		status     durable.Status
		protection protection
		paused     bool
		want       counts
	}{
		"being created": {want: counts{running: 1}},
		"up to date": {
			last: second, safe: second, protection: protected,
			want: counts{running: 1, protected: 1, oldest: time.Second},
		},
		"its standby is behind": {
			last: second, safe: hour, protection: protected,
			want: counts{running: 1, protected: 1, late: 1, oldest: time.Hour},
		},
		"idle": {
			last: hour, safe: hour, protection: protected, status: idle,
			want: counts{running: 1, protected: 1, oldest: 2 * time.Second},
		},
		"idle, with a standby behind": {
			last: minute, safe: hour, protection: protected, status: idle,
			want: counts{running: 1, protected: 1, late: 1, oldest: time.Hour},
		},
		"paused": {
			last: hour, safe: hour, protection: protected, paused: true,
			want: counts{paused: 1, protected: 1},
		},
		"without a standby": {last: minute, want: counts{running: 1, unprotected: 1, oldest: time.Minute}},
		"allowed no standby, and behind": {
			last: hour, protection: confined,
			want: counts{running: 1, confined: 1, late: 1, oldest: time.Hour},
		},
	} {
		s := &state.Sandbox{Durability: &schedulerpb.Durability{IntervalMs: 10_000, Last: c.last, Safe: c.safe}}
		if c.paused {
			s.PausedUnixMs = 1
		}
		c.want.durable = 1
		var got counts
		got.add(s, c.status, c.protection, now)
		if got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
