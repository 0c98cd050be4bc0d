package recorder

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"skerry.dev/skerry/proto/e2b/processpb"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/networkpb"
)

func withVariable(script, value string) *processpb.StartRequest {
	req := shell(script)
	req.Process.Envs = map[string]string{"B": value}
	return req
}

// endUnseen kills the agent, and then lets a command that waits in awaitGo run to its end.
func (s *sandbox) endUnseen() {
	s.Helper()
	s.killAgent()
	s.letGo()
	direct := guestpb.NewRecordingClient(s.daemon.Client(), s.daemon.URL)
	_, err := direct.AwaitExit(s.Context(), &guestpb.AwaitExitRequest{})
	s.check(err)
}

func TestTheNextAgentMasksTheSecretsOfACallInFlight(t *testing.T) {
	s := newSandbox(t)
	s.start(withVariable(awaitGo+`; echo "$B" | tee a`, "call-Secret-4"))
	s.killAgent()
	s.newCopy()
	s.current().Flush(t.Context())
	s.letGo()
	s.awaitSteps(1)
	if s.step(1).Stdout != "[redacted]\n" || !strings.Contains(s.diffs[0], "+[redacted]\n") {
		t.Errorf("got %v and %q", s.step(1), s.diffs[0])
	}
}

func TestTheGuestIsGivenEachSecretUntilItHasIt(t *testing.T) {
	s := newSandbox(t)
	s.refused.Store(guestpb.RecordingRememberProcedure)
	s.start(withVariable("sleep 600", "call-Secret-4"))
	s.refused.Store(guestpb.RecordingCollectProcedure)
	s.current().Flush(t.Context())
	s.run(shell("true"))
	s.refused.Store("")
	s.newCopy()
	s.run(shell("echo call-Secret-4"))
	s.run(withVariable("true", "call-Secret-4"))
	if got := s.step(3).Stdout; got != "[redacted]\n" || s.reminders.Load() != 1 {
		t.Errorf("got %q, and the guest was told %d times", got, s.reminders.Load())
	}
}

func TestAnExitNeedsNoLaterCall(t *testing.T) {
	s := newSandbox(t)
	script := awaitGo + "; echo 0" + accessToken
	s.start(shell(script))
	s.current().Flush(t.Context())
	s.endUnseen()
	s.newCopy()
	s.current().Flush(t.Context())
	masked := awaitGo + "; echo 0[redacted]"
	s.expect(fmt.Sprintf(`command running %q ""`, masked), fmt.Sprintf(`exit ok %q "0[redacted]\n"`, masked))
}

func TestNoContactIsLeftOut(t *testing.T) {
	s := newSandbox(t)
	s.journal.Continue(&networkpb.Log{Contacts: []*networkpb.Contact{{Name: "inherited.test"}}})
	s.refused.Store(guestpb.RecordingBeginProcedure)
	for i, name := range []string{"before-the-first-call.test", "between-calls.test"} {
		s.journal.Note(&networkpb.Contact{Name: name})
		s.run(shell("true"))
		if got := s.step(i + 1).Connections; len(got) != 1 || got[0].Name != name {
			t.Errorf("step %d has %v", i+1, got)
		}
	}
}

func TestACloneHasNothingOfAnotherTimeline(t *testing.T) {
	s := newSandbox(t)
	s.start(shell(awaitGo))
	s.current().Flush(t.Context())
	s.endUnseen()
	s.check(os.WriteFile(s.home+"/a", []byte("one\n"), 0o644))
	s.isClone.Store(true)
	s.newCopy()
	s.run(shell("true"))
	s.isClone.Store(false)
	s.newCopy()
	s.run(shell("echo two >a"))
	s.expect(fmt.Sprintf(`command running %q ""`, awaitGo), `command ok "true" ""`,
		`command ok "echo two >a" "" changed /a`)
	if !strings.Contains(s.diffs[2], "-one\n+two\n") {
		t.Errorf("the diff is %q", s.diffs[2])
	}
}
