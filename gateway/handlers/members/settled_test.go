package members

import (
	"fmt"
	"strings"
	"testing"

	"skerry.dev/skerry/proto/schedulerpb"
)

func TestWhatARestartWaitsFor(t *testing.T) {
	type position = schedulerpb.LogPosition
	const behind = "scheduler s2 has not caught up with the log of "
	for want, spoil := range map[string]func(leader, other *readiness){
		"":                             func(_, _ *readiness) {},
		"scheduler s2 does not answer": func(_, f *readiness) { f.second = nil },
		behind + "region sjc":          func(_, f *readiness) { f.second.Region.Stored = 9 },
		behind + "the federation":      func(_, f *readiness) { f.second.Federation.Following = false },
		"region sjc has no leader":     func(l, _ *readiness) { l.first.Region.Leading = false },
		"the federation has no leader": func(l, _ *readiness) { l.second.Federation.Leading = false },
		"scheduler s2 is not in touch with node n1": func(_, f *readiness) {
			f.second.Reached = []string{"long gone"}
		},
		"region sjc: node n2 is restarting": func(l, _ *readiness) {
			l.second.Pending = []string{"node n2 is restarting"}
		},
	} {
		// The log grows between the two rounds, and followers are a little behind.
		answer := func(leads bool, index uint64) *schedulerpb.ReadinessResponse {
			at := func() *position { return &position{Leading: leads, Following: !leads, Stored: index, Committed: index} }
			return &schedulerpb.ReadinessResponse{Region: at(), Federation: at(), Reached: []string{"n1"}}
		}
		all := []*readiness{{"sjc", "s1", answer(true, 10), answer(true, 20)}}
		for i := 2; i <= 3; i++ {
			all = append(all, &readiness{"sjc", fmt.Sprint("s", i), answer(false, 5), answer(false, 15)})
		}
		all[2].second.Federation = nil // it is no voter
		spoil(all[0], all[1])
		if got := strings.Join(waitingFor(all), "; "); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
