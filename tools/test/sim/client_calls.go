package sim

import (
	"fmt"
	"maps"
	"net/http"
	"strings"
	"time"

	"skerry.dev/skerry/proto/api"
)

func (c *client) read(s *sandbox) { c.callGuest("read", s, guestPath) }

func (c *client) write(s *sandbox) {
	write := c.next()
	s.attempted[write] = true
	c.callGuest("write", s, fmt.Sprint(guestPath, "?", writeQuery, "=", write))
}

func (c *client) callGuest(name string, s *sandbox, path string) *answer {
	a := c.send(name, request{method: http.MethodPost, path: path, sandbox: s.id, header: map[string]string{
		api.HeaderSandboxID: s.id, api.HeaderAccessToken: s.token,
	}})
	if s.autoPause {
		s.mayHaveWoken(a)
	}
	switch {
	case a.ok():
		var got guestAnswer
		a.decode(&got)
		c.world.history.note(s.id, "  %s has policy %s and the writes %v", got.Copy, got.Policy, got.Writes)
		s.checkGuest(got)
	case a.broke():
		s.mayBeTold = true
	case a.header.Get(api.HeaderRewoundTo) != "":
		c.world.history.count("rewinds told")
		s.mayBeTold = true
	case a.refusal.SandboxID == "":
	case strings.Contains(a.refusal.Message, "is paused"):
		s.looksPaused = true
	default:
		s.checkGone(a)
	}
	return a
}

// mayHaveWoken is for a call that resumes a sandbox, with a timeout of its own, if that is paused.
func (s *sandbox) mayHaveWoken(a *answer) {
	end := a.began.Add(leastTimeout * time.Second)
	s.mustBePaused = false
	s.mustExpire = false
	if end.Before(s.endsAfter) {
		s.endsAfter = end
	}
	if a.isInDoubt() {
		s.resumeInDoubt = true
		s.noteTimeout(a, leastTimeout)
	}
}

// rollBack goes back to the client's snapshot, if that is of this sandbox.
func (c *client) rollBack(s *sandbox) {
	if len(c.snapshots) == 0 || c.snapshots[0].of != s {
		c.snapshot(s)
		return
	}
	to := c.snapshots[0]
	a := c.control("rollback", s, http.MethodPost, "/rollback", api.Rollback{SnapshotID: to.id})
	s.mayHaveWoken(a)
	s.rollbackInDoubt = s.rollbackInDoubt || a.isInDoubt()
	if !a.ok() {
		return
	}
	maps.DeleteFunc(s.attempted, func(write int, _ bool) bool { return s.seen[write] && !to.source.attempted[write] })
	maps.Copy(s.attempted, to.source.attempted)
	s.seen = to.source.saved
	s.saved = to.source.saved
	s.lastCopy = ""
	s.checkInfo(infoIn(a))
}

func (c *client) inspect(s *sandbox) {
	if a := c.control("get", s, http.MethodGet, "", nil); a.ok() {
		s.checkInfo(infoIn(a))
		c.countEvents(s)
	}
}

// countEvents counts the moves and the recoveries that the sandbox itself reports.
func (c *client) countEvents(s *sandbox) {
	a := c.control("get", s, http.MethodGet, "/events", nil)
	if !a.ok() {
		return
	}
	var events []api.Event
	a.decode(&events)
	for _, event := range events {
		event.Checkpoint = nil
		if !s.events[event] {
			s.events[event] = true
			c.world.history.count("event: " + event.Type)
		}
	}
}

func (c *client) checkpoint(s *sandbox) {
	if !s.durable {
		c.write(s)
		return
	}
	if a := c.control("checkpoint", s, http.MethodPost, "/checkpoint", nil); a.ok() {
		s.saved = s.savedBy(a)
		s.changed = true
	}
}

func (c *client) pause(s *sandbox) {
	if a := c.control("pause", s, http.MethodPost, "/pause", api.Pause{}); a.ok() {
		s.saved = s.savedBy(a)
		s.hasPause = true
		s.changed = true
		s.looksPaused = true
		s.mustBePaused = true
	}
}

func (c *client) resume(s *sandbox) {
	timeout := c.longTimeout()
	a := c.control("resume", s, http.MethodPost, "/connect", api.Connect{Timeout: &timeout})
	s.noteTimeout(a, timeout)
	s.resumeInDoubt = s.resumeInDoubt || a.isInDoubt()
	if a.ok() {
		s.mustBePaused = false
		s.checkInfo(infoIn(a))
	}
}

func (c *client) extend(s *sandbox) { c.setTimeout(s, c.longTimeout()) }

func (c *client) letExpire(s *sandbox) { c.setTimeout(s, int64(1+c.dice.below(10))) }

func (c *client) setTimeout(s *sandbox, seconds int64) {
	if end := time.Now().Add(time.Duration(seconds) * time.Second); end.Before(s.endsAfter) {
		s.endsAfter = end // it may expire before the answer comes
	}
	a := c.control("timeout", s, http.MethodPost, "/timeout", api.Timeout{Timeout: &seconds})
	s.noteTimeout(a, seconds)
	s.changed = s.changed || a.ok()
}

func (s *sandbox) noteTimeout(a *answer, seconds int64) {
	timeout := time.Duration(seconds) * time.Second
	end := a.began.Add(timeout)
	if a.ok() {
		s.endsAfter = end
		s.mustExpire = timeout < time.Minute && s.endInDoubt.Equal(never)
	} else if a.isInDoubt() {
		s.mustExpire = false
		if end.Before(s.endInDoubt) {
			s.endInDoubt = end
		}
	}
}

func (c *client) changePolicy(s *sandbox) {
	egress := c.newPolicy()
	policy := policyOf(egress.AllowOut)
	c.world.history.note(s.id, "asks for policy %s", policy)
	a := c.control("policy", s, http.MethodPut, "/network", api.NetworkUpdate{Egress: egress})
	if a.ok() {
		s.policy = policy
		s.inherited = false
		s.changed = true
	} else if a.isInDoubt() {
		s.policiesInDoubt = append(s.policiesInDoubt, policy)
	}
}

func (c *client) migrate(s *sandbox) {
	to := pick(c.dice, sites).name
	if a := c.control("migration", s, http.MethodPost, "/migrate", api.Migrate{Region: to}); a.ok() {
		s.checkInfo(infoIn(a))
	}
}

func (c *client) kill(s *sandbox) {
	c.countEvents(s)
	a := c.control("kill", s, http.MethodDelete, "", nil)
	s.killInDoubt = s.killInDoubt || a.isInDoubt()
	if a.ok() && !s.isGone() {
		s.goneSince = time.Now()
	}
}
