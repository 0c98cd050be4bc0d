package sim

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/proto/api"
)

const (
	clientCount = 10
	// mostSandboxes is how many live ones a client has.
	mostSandboxes = 2
	// keptGone is how many that are gone a client still asks about.
	keptGone = 3
)

// A crowd is what the clients share.
type crowd struct {
	world   *world
	apiKey  string
	clients []*client
	names   []*contestedName
	// given has the ID and the token of every sandbox that a client was given.
	given sync.Map
	// broken has the owners whose creates or forks may have been answered to nobody.
	broken  sync.Map
	numbers atomic.Int64
	// holdBack is set while the clients only read and write.
	holdBack atomic.Bool
}

// A client works on its own sandboxes, one call at a time.
type client struct {
	*crowd
	dice       *dice
	live, gone []*sandbox
	snapshots  []*snapshot
	// patient is set once the faults are over.
	patient bool
}

// next returns a number that nothing else in the run has.
func (c *crowd) next() int { return int(c.numbers.Add(1)) }

func (c *client) run(ctx context.Context) {
	for sleep(ctx, c.dice.between(10*time.Millisecond, 1200*time.Millisecond)) {
		switch {
		case len(c.live) > 0 && c.holdBack.Load():
			c.write(pick(c.dice, c.live))
		case c.holdBack.Load():
		case len(c.live) == 0, len(c.live) < mostSandboxes && c.dice.percent(5):
			c.create()
		case len(c.gone) > 0 && c.dice.percent(8):
			pickWeighted(c.dice, callsWhenGone).do(c, pick(c.dice, c.gone))
		default:
			s := pick(c.dice, c.live)
			pickWeighted(c.dice, callsFor(s)).do(c, s)
		}
		c.sortOutGone()
	}
}

func (c *client) sortOutGone() {
	for _, s := range c.live {
		if s.isGone() {
			c.gone = append(c.gone[max(0, len(c.gone)+1-keptGone):], s)
		}
	}
	c.live = slices.DeleteFunc(c.live, (*sandbox).isGone)
}

type action = func(*client, *sandbox)

var (
	callsWhenRunning = []choice[action]{
		{36, "write", (*client).write},
		{8, "read", (*client).read},
		{10, "inspect", (*client).inspect},
		{9, "checkpoint", (*client).checkpoint},
		{6, "pause", (*client).pause},
		{2, "resume", (*client).resume},
		{5, "timeout", (*client).extend},
		{6, "policy", (*client).changePolicy},
		{5, "migrate", (*client).migrate},
		{3, "fork", (*client).fork},
		{2, "snapshot", (*client).snapshot},
		{3, "rollback", (*client).rollBack},
		{3, "kill", (*client).kill},
		{1, "expire", (*client).letExpire},
	}
	callsWhenPaused = []choice[action]{
		{10, "resume", (*client).resume},
		{4, "inspect", (*client).inspect},
		{2, "read", (*client).read},
		{2, "migrate", (*client).migrate},
		{1, "policy", (*client).changePolicy},
		{1, "fork", (*client).fork},
		{1, "snapshot", (*client).snapshot},
		{1, "rollback", (*client).rollBack},
		{1, "kill", (*client).kill},
	}
	callsWhenExpiring = []choice[action]{{1, "inspect", (*client).inspect}, {1, "write", (*client).write}}
	callsWhenGone     = []choice[action]{
		{3, "inspect", (*client).inspect},
		{1, "read", (*client).read},
		{1, "resume", (*client).resume},
	}
)

func callsFor(s *sandbox) []choice[action] {
	switch {
	case s.looksPaused:
		return callsWhenPaused
	case s.mustExpire:
		return callsWhenExpiring
	default:
		return callsWhenRunning
	}
}

// send makes a call with the tenant's key. A client sometimes hangs up early, so that its next call overlaps.
func (c *client) send(name string, req request) *answer {
	if req.header == nil {
		req.header = map[string]string{}
	}
	req.header[api.HeaderAPIKey] = c.apiKey
	if !c.patient && c.dice.percent(4) {
		req.giveUpAfter = c.dice.between(time.Millisecond, time.Second)
	}
	a := c.world.call(c.dice, req)
	if a.ok() {
		c.world.history.count("acknowledged: " + name)
	} else {
		c.world.history.count("calls that failed or were refused")
	}
	return a
}

// control makes a call about a sandbox at the control plane.
func (c *client) control(name string, s *sandbox, method, suffix string, body any) *answer {
	path := fmt.Sprint("/sandboxes/", s.id, suffix)
	a := c.send(name, request{method: method, path: path, body: body, sandbox: s.id})
	if a.status == http.StatusNotFound {
		s.checkGone(a)
	}
	if a.ok() && method != http.MethodDelete {
		c.world.receiver.noteAcknowledged(s.id, name)
		s.checkAlive(a)
	}
	return a
}
