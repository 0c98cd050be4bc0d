package capture

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// A fakeSandbox is checkpointed as a leader would.
type fakeSandbox struct {
	t       *testing.T
	tracker idleTracker

	cpu, callCount atomic.Uint64
	inCall, broken atomic.Bool
	uploadFails    bool

	count    int
	onRecord string
}

func withSandbox(t *testing.T, test func(*fakeSandbox)) {
	synctest.Test(t, func(t *testing.T) {
		test(&fakeSandbox{t: t})
		time.Sleep(time.Minute) // for the last measurement to end
	})
}

func (s *fakeSandbox) use(cpu time.Duration) { s.cpu.Add(uint64(cpu)) }

func (s *fakeSandbox) activity(context.Context) (uint64, error) {
	if s.broken.Load() {
		return 0, errors.New("it cannot be measured")
	}
	return s.cpu.Load(), nil
}

// checkpoint reports whether a snapshot was taken.
func (s *fakeSandbox) checkpoint() (wasTaken bool) {
	s.count++
	id := strconv.Itoa(s.count)
	seen := subject{
		life:     s.t.Context(),
		calls:    func() (uint64, bool) { return s.callCount.Load(), !s.inCall.Load() },
		activity: s.activity,
	}
	err := s.tracker.saveUnlessIdle(s.t.Context(), seen, id, s.onRecord, func(taken func()) error {
		wasTaken = true
		s.use(time.Millisecond) // a snapshot wakes every process
		taken()
		if s.uploadFails {
			return errors.New("the store is down")
		}
		return nil
	})
	if err == nil && wasTaken {
		s.onRecord = id
	}
	return wasTaken
}

// expect asks for one checkpoint for each word, with a pause after it.
func (s *fakeSandbox) expect(pause time.Duration, want string) {
	s.t.Helper()
	var got []string
	for range strings.Fields(want) {
		got = append(got, map[bool]string{true: "taken", false: "skipped"}[s.checkpoint()])
		time.Sleep(pause)
	}
	if strings.Join(got, " ") != want {
		s.t.Errorf("the checkpoints were %v, want %s", got, want)
	}
}

// useFor has the sandbox use some CPU in each wakeTime, for so many of them.
func (s *fakeSandbox) useFor(wakeTimes int, cpu time.Duration) {
	go func() {
		time.Sleep(wakeTime / 2)
		for range wakeTimes {
			s.use(cpu)
			time.Sleep(wakeTime)
		}
	}()
}

func TestACheckpointIsSkippedOnlyOnceTheSandboxIsMeasuredToBeIdle(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*fakeSandbox)
		want   string
	}{
		"nothing":               {func(*fakeSandbox) {}, "skipped skipped"},
		"its code runs":         {func(s *fakeSandbox) { s.use(1) }, "taken taken skipped"},
		"a client calls":        {func(s *fakeSandbox) { s.callCount.Add(1) }, "taken taken skipped"},
		"a call goes on":        {func(s *fakeSandbox) { s.inCall.Store(true) }, "taken taken taken taken"},
		"it cannot be measured": {func(s *fakeSandbox) { s.broken.Store(true) }, "taken taken taken taken"},
		"the record differs":    {func(s *fakeSandbox) { s.onRecord = "other" }, "taken taken skipped"},
		"a long time passes":    {func(*fakeSandbox) { time.Sleep(maxSkipped) }, "taken skipped"},
	} {
		t.Run(name, func(t *testing.T) {
			withSandbox(t, func(s *fakeSandbox) {
				s.expect(10*time.Second, "taken taken skipped")
				c.change(s)
				s.expect(10*time.Second, c.want)
			})
		})
	}
}

func TestACheckpointThatFollowsAtOnceWaitsForTheMeasurement(t *testing.T) {
	withSandbox(t, func(s *fakeSandbox) { s.expect(0, "taken taken skipped") })
}

func TestACheckpointThatWasNotStoredIsTakenAgain(t *testing.T) {
	withSandbox(t, func(s *fakeSandbox) {
		s.expect(time.Second, "taken")
		s.uploadFails = true
		s.expect(time.Second, "taken taken")
		s.uploadFails = false
		s.expect(time.Second, "taken taken skipped")
	})
}

func TestSlowWakingIsToldFromWork(t *testing.T) {
	for cpu, want := range map[time.Duration]string{time.Millisecond: "skipped", maxWakeCPU: "taken"} {
		withSandbox(t, func(s *fakeSandbox) {
			s.expect(time.Second, "taken")
			s.useFor(5, cpu)
			s.expect(10*time.Second, "taken "+want)
		})
	}
}
