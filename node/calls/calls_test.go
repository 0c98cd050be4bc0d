package calls

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// These tests run on a simulated clock, so their times are exact, not measured.

func TestWhatAPauseWaitsFor(t *testing.T) {
	for kind, want := range map[Kind]time.Duration{Endless: 0, Ordinary: grace, Output: flushTimeout} {
		synctest.Test(t, func(t *testing.T) {
			var g Gate
			if _, err := g.Enter(t.Context(), t.Context(), kind); err != nil {
				t.Fatal(err)
			}
			began := time.Now()
			g.Close(t.Context(), func(context.Context) error { return nil }, false)
			if took := time.Since(began); took < want || took > want+50*time.Millisecond {
				t.Errorf("a call of kind %d delayed it for %v", kind, took)
			}
		})
	}
}

func TestOutputIsKeptForAClientThatIsNotReading(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g Gate
		call, _ := g.Enter(t.Context(), t.Context(), Output)
		fromGuest, guest := io.Pipe()
		body, sent := call.Answered(fromGuest), strings.Repeat("output ", 100_000)
		began := time.Now()
		g.Close(t.Context(), func(context.Context) error {
			_, _ = io.WriteString(guest, sent)
			return guest.Close()
		}, false)
		if got, err := io.ReadAll(body); string(got) != sent || err != nil || time.Since(began) > grace {
			t.Errorf("got %d of %d bytes after %v: %v", len(got), len(sent), time.Since(began), err)
		}
	})
}

func TestCallsWaitForTheOutcomeOfAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g Gate
		gone, paused := context.WithCancel(t.Context())
		outcomes := make(chan error, Max+1)
		enter := func(n int) {
			for range n {
				go func() {
					call, err := g.Enter(t.Context(), gone, Ordinary)
					outcomes <- err
					if err == nil {
						call.Leave()
					}
				}()
			}
			synctest.Wait()
		}
		want := func(n int, want error) {
			t.Helper()
			synctest.Wait()
			if len(outcomes) != n {
				t.Fatalf("%d calls went on, want %d", len(outcomes), n)
			}
			for range n {
				if err := <-outcomes; !errors.Is(err, want) {
					t.Fatalf("got %v, want %v", err, want)
				}
			}
		}
		reopen := g.Close(t.Context(), nil, false)
		enter(Max + 1)
		want(1, ErrTooMany)
		reopen()
		want(Max, nil)

		g.Close(t.Context(), nil, false)
		enter(3)
		paused()
		want(3, context.Canceled)
	})
}
