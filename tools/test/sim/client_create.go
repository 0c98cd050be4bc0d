package sim

import (
	"fmt"
	"net/http"
	"time"

	"skerry.dev/skerry/proto/api"
)

// A snapshot is one that a client has taken.
type snapshot struct {
	id string
	// of is the sandbox, and source what that was then.
	of, source *sandbox
}

// leastTimeout is that of every create, in seconds. A sandbox gets it again when it is woken or rolled back.
const leastTimeout = 3600

// longTimeout returns one that outlasts the run, and is longer than any before.
func (c *client) longTimeout() int64 { return int64(leastTimeout + c.next()) }

func (c *client) newPolicy() api.Egress {
	return api.Egress{AllowOut: []string{fmt.Sprintf("p%d.example", c.next())}, DenyOut: []string{"0.0.0.0/0"}}
}

func (c *client) create() {
	if c.dice.percent(40) {
		c.createWithKey(c.plan(c.dice.percent(65)))
	} else {
		c.createOnce(c.plan(c.dice.percent(65)))
	}
}

// plan chooses a new sandbox's source, options and region.
func (c *client) plan(durable bool) (_ *sandbox, _ request, timeout int64) {
	s := &sandbox{world: c.world, attempted: writeSet{}, seen: writeSet{}, saved: writeSet{}}
	body := api.NewSandbox{TemplateID: api.TemplateBase, Timeout: new(c.longTimeout()), Metadata: map[string]string{}}
	if len(c.snapshots) > 0 && c.dice.percent(40) {
		from := pick(c.dice, c.snapshots)
		s = from.source.offspring()
		body.TemplateID = from.id
	} else {
		body.Network.Egress = c.newPolicy()
		s.policy = policyOf(body.Network.AllowOut)
		if c.dice.percent(15) {
			s.regions = pick(c.dice, []string{"sjc", "fra,sin", "sjc,fra"})
			body.Metadata[api.MetadataRegions] = s.regions
		}
	}
	s.owner = fmt.Sprint("owner-", c.next())
	s.durable = durable
	s.autoPause = c.dice.percent(25)
	body.AutoPause = s.autoPause
	body.AutoResume.Enabled = s.autoPause
	if s.durable {
		body.Metadata[api.MetadataDurable] = pick(c.dice, []string{"3s", "10s", "1m"})
	}
	body.Metadata[ownerVariable] = s.owner
	body.EnvVars = map[string]string{ownerVariable: s.owner, regionsVariable: s.regions}

	at := pick(c.dice, sites)
	req := request{method: http.MethodPost, path: "/sandboxes", body: body, header: map[string]string{
		api.HeaderLocation: fmt.Sprint(at.Lat, ",", at.Lon),
	}}
	return s, req, *body.Timeout
}

func (c *client) createOnce(s *sandbox, req request, timeout int64) {
	if a := c.sendCreate("create", s.owner, req); a.ok() {
		c.adopt(s, a, infoIn(a), timeout)
	}
}

func infoIn(a *answer) *api.Sandbox {
	info := &api.Sandbox{}
	a.decode(info)
	return info
}

func (c *client) sendCreate(name, owner string, req request) *answer {
	a := c.send(name, req)
	if a.broke() {
		c.broken.Store(owner, true)
	}
	return a
}

// createWithKey repeats a create until it succeeds, and then once more.
func (c *client) createWithKey(s *sandbox, req request, timeout int64) {
	req.header[api.HeaderIdempotencyKey] = s.owner
	began := time.Now()
	first := c.sendCreate("create", s.owner, req)
	for tries := 0; !first.ok() && tries < 3; tries++ {
		first = c.sendCreate("create", s.owner, req)
	}
	if !first.ok() {
		return
	}
	first.began = began // its timeout counts from the try that made it
	twin := *s.offspring()
	c.adopt(s, first, infoIn(first), timeout)
	again := c.sendCreate("repeat of a create", s.owner, req)
	if !again.ok() || infoIn(again).SandboxID == s.id {
		return
	}
	// A region that does not answer cannot say that it has the key.
	if !c.world.harsh.Load() {
		s.broke(CreateIsOwn, "has an Idempotency-Key that also gave %s", infoIn(again).SandboxID)
	}
	again.began = began
	c.adopt(&twin, again, infoIn(again), timeout)
}

// adopt takes a sandbox that the client has been given.
func (c *client) adopt(s *sandbox, a *answer, info *api.Sandbox, timeout int64) {
	s.id = info.SandboxID
	s.token = info.EnvdAccessToken
	s.endsAfter = a.began.Add(time.Duration(timeout) * time.Second)
	s.endInDoubt = never
	s.events = map[api.Event]bool{}
	c.world.history.note(s.id, "is given to %s by %s: durable %t, policy %s", s.owner, a.gateway, s.durable, s.policy)
	for _, unique := range []string{s.id, s.token} {
		if other, taken := c.given.LoadOrStore(unique, s.owner); taken {
			s.broke(CreateIsOwn, "or its token is also %s's", other)
		}
	}
	c.world.receiver.noteAcknowledged(s.id, "create")
	s.checkInfo(info)
	c.live = append(c.live, s)
}

func (c *client) fork(s *sandbox) {
	if len(c.live) > mostSandboxes {
		return
	}
	timeout := c.longTimeout()
	count := int64(1 + c.dice.below(2))
	a := c.control("fork", s, http.MethodPost, "/fork", api.Fork{Count: &count, Timeout: &timeout})
	if a.broke() {
		c.broken.Store(s.owner, true)
	}
	if !a.ok() {
		return
	}
	var children []api.Forked
	a.decode(&children)
	for _, child := range children {
		if child.Sandbox != nil {
			c.adopt(s.offspring(), a, child.Sandbox, timeout)
		} else if child.Error == nil || child.Error.Message == "" {
			s.broke(RefusalHasCause, "has a fork that failed for no reason")
		}
	}
}

func (c *client) snapshot(s *sandbox) {
	a := c.control("snapshot", s, http.MethodPost, "/snapshots", api.NewSnapshot{})
	if !a.ok() {
		return
	}
	var taken api.Snapshot
	a.decode(&taken)
	source := s.offspring()
	source.saved = s.savedBy(a)
	source.seen = source.saved
	source.mayBeTold = false
	c.snapshots = append(c.snapshots, &snapshot{taken.SnapshotID, s, source})
	if len(c.snapshots) > 1 {
		c.deleteSnapshot(c.snapshots[0].id)
		c.snapshots = c.snapshots[1:]
	}
}

func (c *client) deleteSnapshot(id string) {
	c.send("deletion of a snapshot", request{method: http.MethodDelete, path: "/templates/" + id})
}
