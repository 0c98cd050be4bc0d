package sim

import (
	"fmt"
	"net/http"
	"sync"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
)

const (
	// healLimit is how long each step of the recovery may take, once the faults are over.
	healLimit = 2 * time.Minute
	// collectWait is how long the stores get to empty before their leaders are restarted.
	collectWait = 10 * time.Second
)

// await waits until there is no problem, and reports whether that has come about.
func (w *world) await(what string, problem func() string) bool { return w.awaitOf("", what, problem) }

func (w *world) awaitOf(sandbox, what string, problem func() string) bool {
	for began := time.Now(); !w.history.isBroken(); time.Sleep(time.Second) {
		now := problem()
		if now == "" {
			return true
		}
		if time.Since(began) > healLimit {
			w.history.broke(Converges, sandbox, "it is still not so that %s: %s", what, now)
		}
	}
	return false
}

// converge checks that everything recovers, then kills it all, and checks that nothing is left.
func (c *crowd) converge(d *dice) {
	w := c.world
	w.history.noteFault("all faults have healed")
	w.healed.Store(true)
	w.await("the drains end", func() string { return w.endDrains(d) })
	c.eachClient(func(client *client) {
		client.patient = true
		for _, s := range client.live {
			w.awaitOf(s.id, "it has recovered", func() string { return client.recover(s) })
		}
		for _, s := range client.gone {
			client.inspect(s)
		}
	})
	c.eachClient(func(client *client) {
		for _, s := range client.live {
			w.awaitOf(s.id, "it is killed", func() string { return client.finish(s) })
		}
	})
	sweeper := &client{crowd: c, dice: d, patient: true}
	w.await("the names are free", sweeper.freeNames)
	w.await("nothing is listed", sweeper.sweep)
	w.awaitEmptyNodes()
	w.awaitEmptyStores()
	c.awaitNoOwnerships()
	w.await("the name records are gone", c.leftNames)
}

func (c *crowd) eachClient(do func(*client)) {
	var clients sync.WaitGroup
	for _, client := range c.clients {
		clients.Go(func() { do(client) })
	}
	clients.Wait()
}

func (w *world) endDrains(d *dice) (problem string) {
	for _, r := range w.regions {
		paths := []string{"/admin/regions/" + r.name}
		for _, n := range r.nodes {
			paths = append(paths, "/admin/nodes/"+n.Name)
		}
		for _, path := range paths {
			if a := w.operate(d, http.MethodDelete, path+"/drain", nil); !a.ok() {
				return a.String()
			}
		}
	}
	return ""
}

// recover returns what keeps a sandbox from being whole: running as one copy, with a standby if it may have one.
func (c *client) recover(s *sandbox) (problem string) {
	a := c.control("get", s, http.MethodGet, "", nil)
	if !a.ok() {
		return unlessGone(s, a.String())
	}
	info := infoIn(a)
	s.checkInfo(info)
	if s.mustExpire && !s.looksPaused {
		return "it has not expired"
	}
	if s.looksPaused {
		c.resume(s)
		return "it is paused"
	}
	if a := c.callGuest("read", s, guestPath); !a.ok() {
		return unlessGone(s, a.String())
	}
	if s.durable && s.regions != "sjc" && info.Durability.Standby == "" {
		return "it has no standby: " + info.Durability.Note
	}
	if !s.stillRunsAsRead() {
		return "it has more than one copy"
	}
	return ""
}

func unlessGone(s *sandbox, problem string) string {
	if s.isGone() {
		return ""
	}
	return problem
}

func (c *client) finish(s *sandbox) (problem string) {
	if !s.isGone() {
		c.kill(s)
	}
	return unlessGone(s, "the kill fails")
}

// sweep deletes the snapshots, and the sandboxes that no client was given.
func (c *client) sweep() (problem string) {
	var sandboxes []api.Sandbox
	var snapshots []api.Snapshot
	for path, into := range map[string]any{"/v2/sandboxes?state=running,paused": &sandboxes, "/snapshots": &snapshots} {
		a := c.send("list", request{method: http.MethodGet, path: path})
		if !a.ok() || a.header.Get(api.HeaderMissingRegions) != "" {
			return "the list is not whole: " + a.String()
		}
		a.decode(into)
	}
	for _, s := range sandboxes {
		c.checkStray(s)
		c.send("kill", request{method: http.MethodDelete, path: "/sandboxes/" + s.SandboxID, sandbox: s.SandboxID})
	}
	for _, s := range snapshots {
		c.deleteSnapshot(s.SnapshotID)
	}
	if len(sandboxes)+len(snapshots) > 0 {
		return fmt.Sprint(sandboxes, snapshots)
	}
	return ""
}

// checkStray is for a sandbox that is listed after every client has killed its own. An answer
// may have been lost, and a standby cannot know that no client was given a durable one.
func (c *client) checkStray(s api.Sandbox) {
	_, wasGiven := c.given.Load(s.SandboxID)
	_, answerLost := c.broken.Load(s.Metadata[ownerVariable])
	switch {
	case wasGiven:
		c.world.history.broke(KilledStaysDead, s.SandboxID, "is listed again")
	case !answerLost && s.Durability == nil:
		c.world.history.broke(CreateIsOwn, s.SandboxID, "is listed, and no client was given it")
	default:
		c.world.history.count("sandboxes that no client was given")
	}
}

func (w *world) someMachine() (sandbox string) {
	w.model.Lock()
	defer w.model.Unlock()
	for _, n := range w.nodes {
		for id := range n.machines {
			return id.sandbox
		}
	}
	return ""
}

func (w *world) awaitEmptyNodes() {
	for sandbox := w.someMachine(); sandbox != "" && !w.history.isBroken(); sandbox = w.someMachine() {
		w.awaitOf(sandbox, "its copies are gone", func() string {
			w.model.Lock()
			defer w.model.Unlock()
			if copies := w.copiesOf(sandbox); len(copies) > 0 {
				return fmt.Sprint(copies)
			}
			return ""
		})
	}
}

// awaitEmptyStores restarts the leader of a store that is not. That stands in for the hourly
// sweep, which finds what a node has written after it was given up on.
func (w *world) awaitEmptyStores() {
	lastSweep := time.Now()
	w.await("the stores are empty", func() (problem string) {
		isDue := time.Since(lastSweep) > collectWait
		for _, r := range w.regions {
			w.model.Lock()
			left := r.store.leftovers()
			w.model.Unlock()
			if len(left) == 0 {
				continue
			}
			problem += fmt.Sprintf("%s has %v. ", r.store.Name, left)
			if leader := r.group.leader.Load(); isDue && leader != nil {
				w.history.count("sweeps of a store brought forward")
				leader.stopInOrder()
				leader.revive()
				lastSweep = time.Now().Add(2 * collectWait) // the audit of replicas has to come first
			}
		}
		return problem
	})
}

// awaitNoOwnerships asks the federation about every sandbox that a client was given.
func (c *crowd) awaitNoOwnerships() {
	var ids []string
	c.given.Range(func(idOrToken, _ any) bool {
		ids = append(ids, idOrToken.(string))
		return true
	})
	var left map[string]*directorypb.Ownership
	c.world.await("the federation answers", func() (problem string) {
		left, problem = c.world.ownerships(ids)
		return problem
	})
	for id := range left {
		c.world.awaitOf(id, "its ownership record is gone", func() string {
			left, problem := c.world.ownerships([]string{id})
			if left[id] != nil {
				return left[id].String()
			}
			return problem
		})
	}
}

func (w *world) ownerships(ids []string) (_ map[string]*directorypb.Ownership, problem string) {
	from := w.gateways[0].current()
	reply, err := w.federationFor(from).GetTitles(from.ctx, &directorypb.GetOwnershipsRequest{Ids: ids})
	if err != nil {
		return nil, err.Error()
	}
	return reply.Ownerships, ""
}

// holderOf returns the ID in a name's record.
func (w *world) holderOf(name string) (id, problem string) {
	from := w.gateways[0].current()
	find := &directorypb.FindNameRequest{Key: directorypb.NameKey(api.DefaultTenant, name)}
	reply, err := w.federationFor(from).FindName(from.ctx, find)
	if err != nil {
		return "", err.Error()
	}
	return reply.Id, ""
}

// federationFor returns a process's client of the federation's leader.
func (w *world) federationFor(from *life) directorypb.FederationClient {
	leader := w.federation.leader.Load()
	client := &http.Client{Transport: w.connector(from)(leader.ID)}
	return directorypb.NewFederationClient(client, "https://"+leader.address)
}
