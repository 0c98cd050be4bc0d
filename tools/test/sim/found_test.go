package sim

import (
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"skerry.dev/skerry/proto/api"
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

// A request that a partition has held up may arrive after its repeat, and after the client's next call.
func TestACallThatAGatewayHasGivenUpOnDoesNotUndoALaterOne(t *testing.T) {
	replay(t, func(w *world, c *client) {
		s := c.newSandbox(false)
		leader := w.nodeOf(s).region.group.leader.Load()
		for range 10 {
			// The change is held up, and not the read that the gateway makes before it.
			go func() {
				w.ambushes.await("Get", false)
				defer w.net.impose(&trouble{from: setOf(w.gateways...), to: leader.bit, cut: true})()
				time.Sleep(2500 * time.Millisecond)
			}()
			time.Sleep(time.Millisecond)
			c.changePolicy(s)
			c.changePolicy(s)
			time.Sleep(3 * time.Second)
			c.inspect(s)
		}
	})
}

func TestAKillAfterALostAnswerOfTheFederationLeavesNoOwnershipRecord(t *testing.T) {
	replay(t, func(w *world, c *client) {
		s := c.newSandbox(false)
		here := w.nodeOf(s).region
		there := w.regions[(slices.Index(w.regions, here)+1)%len(w.regions)]
		var fault sync.WaitGroup
		fault.Go(func() {
			// The leader dies once the federation has the record, and no gateway is left to repeat the call.
			ends, _ := w.ambushes.await("Retitle", true)
			for _, p := range append([]*process{ends[0]}, w.gateways...) {
				p.kill()
				defer p.revive()
			}
			time.Sleep(5 * time.Second)
		})
		c.control("migration", s, http.MethodPost, "/migrate", api.Migrate{Region: there.name})
		fault.Wait()
		c.kill(s)
	})
}

// cloneOf returns the create of a sandbox that runs its user's code as soon as it has started.
func (c *client) cloneOf(source *sandbox, durable bool) (s *sandbox, req request, timeout int64) {
	c.snapshot(source)
	for s == nil || !s.isCopy {
		s, req, timeout = c.plan(durable)
	}
	return s, req, timeout
}

func TestARepeatedCreateStartsNoSecondCopyBesideASilentNode(t *testing.T) {
	replay(t, func(w *world, c *client) {
		source := c.newSandbox(false)
		s, req, timeout := c.cloneOf(source, true)
		n := w.nodeOf(source) // it has taken the snapshot, and so gets the clone
		var fault sync.WaitGroup
		defer fault.Wait()
		fault.Go(func() {
			w.ambushes.await("Create", true)
			defer w.net.impose(&trouble{from: setOf(n.region.members...), to: n.bit, cut: true})()
			time.Sleep(10 * time.Second)
		})
		c.createOnce(s, req, timeout)
	})
}

func TestACopyThatItsCreateMayGiveUpOnGetsNoNetworkAndNoLease(t *testing.T) {
	for _, durable := range []bool{false, true} {
		replay(t, func(w *world, c *client) {
			s, req, timeout := c.cloneOf(c.newSandbox(false), durable)
			var fault sync.WaitGroup
			defer fault.Wait()
			fault.Go(func() {
				// The node's answer is lost, while all else gets through. A new key has it synced.
				w.ambushes.await("command", true)
				w.operate(c.dice, http.MethodPost, "/admin/keys", api.NewKey{})
			})
			c.createOnce(s, req, timeout)
		})
	}
}

func TestACheckpointKeepsASandboxWhoseConfirmationIsLost(t *testing.T) {
	replay(t, func(w *world, c *client) {
		first, second := w.gateways[0], w.gateways[1]
		second.kill()
		var fault sync.WaitGroup
		fault.Go(func() {
			w.ambushes.await("Create", false)
			defer w.net.impose(&trouble{from: first.bit, to: ^set(0), cut: true})()
			time.Sleep(500 * time.Millisecond)
			first.kill()
			second.revive()
			time.Sleep(time.Second)
		})
		s := c.newSandbox(true)
		fault.Wait()
		c.checkpoint(s)
		time.Sleep(10 * time.Second)
		c.inspect(s)
		first.revive()
	})
}

func TestAResumeThatTheStandbyHasMissedLosesNoWorkUntold(t *testing.T) {
	replay(t, func(w *world, c *client) {
		s := c.newSandbox(true)
		inside := w.nodeOf(s).region.all()
		c.pause(s)
		outside := ^inside &^ setOf(w.gateways...)
		heal := w.net.impose(&trouble{from: inside, to: outside, cut: true}, &trouble{from: outside, to: inside, cut: true})
		time.AfterFunc(15*time.Second, heal)
		s.resumeInDoubt = true
		s.noteTimeout(w.call(c.dice, request{
			method: http.MethodPost, path: "/sandboxes/" + s.id + "/connect", body: api.Connect{Timeout: new(c.longTimeout())},
			header: map[string]string{api.HeaderAPIKey: c.apiKey}, sandbox: s.id, giveUpAfter: time.Second,
		}), leastTimeout)
		c.write(s)
		time.Sleep(15 * time.Second)
	})
}

// The new copy starts on the node that took the snapshot. The old one is there too, unless it has moved.
func TestARollbackLeavesNoSecondCopyOnANodeThatFallsSilent(t *testing.T) {
	for _, hasMoved := range []bool{false, true} {
		replay(t, func(w *world, c *client) {
			s := c.newSandbox(false)
			c.write(s)
			c.snapshot(s)
			if hasMoved {
				drain := "/admin/nodes/" + w.nodeOf(s).Name + "/drain"
				w.operate(c.dice, http.MethodPut, drain, nil)
				time.Sleep(10 * time.Second)
				w.operate(c.dice, http.MethodDelete, drain, nil)
			}
			n := w.nodeOf(s)
			var fault sync.WaitGroup
			defer fault.Wait()
			fault.Go(func() {
				w.ambushes.await("command", false)
				defer w.net.impose(&trouble{from: setOf(n.region.members...), to: n.bit, cut: true})()
				time.Sleep(time.Minute)
			})
			time.Sleep(time.Millisecond)
			c.rollBack(s)
			for range 5 {
				c.read(s)
			}
		})
	}
}
