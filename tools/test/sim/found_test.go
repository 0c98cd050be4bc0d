package sim

import (
	"testing"
	"time"
)

// Each test here replays, step by step, a bug that the simulation has found.

// replay runs a script with one client, which checks each answer as usual.
func replay(t *testing.T, script func(*world, *client)) {
	result := simulate(t, Options{Seed: 1, Keys: newKeys(t), Dir: scratchDir(t)}, func(crowd *crowd, d *dice) {
		c := &client{crowd: crowd, dice: d, patient: true}
		crowd.clients = []*client{c}
		crowd.world.harsh.Store(true)
		script(crowd.world, c)
		crowd.converge(d)
	})
	for _, v := range result.Violations {
		t.Errorf("%s\n%s", v, v.History)
	}
}

// newSandbox returns one that may be in any region, and has been confirmed.
func (c *client) newSandbox(durable bool) *sandbox {
	s, req, timeout := c.plan(durable)
	for s.regions != "" {
		s, req, timeout = c.plan(durable)
	}
	c.createOnce(s, req, timeout)
	time.Sleep(time.Second)
	return s
}

func (w *world) nodeOf(s *sandbox) *node {
	w.model.Lock()
	defer w.model.Unlock()
	return w.copiesOf(s.id)[0].node
}

func TestASandboxIsNotGoneBeforeItsRegionHasHeardOfAReboot(t *testing.T) {
	replay(t, func(w *world, c *client) {
		s := c.newSandbox(false)
		c.write(s)
		n := w.nodeOf(s)
		defer w.net.impose(&trouble{from: n.bit, to: setOf(n.region.members...), cut: true})()
		n.currentAgent().shutDown()
		n.kill()
		n.revive()
		c.read(s)
	})
}
