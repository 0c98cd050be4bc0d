package sim

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"skerry.dev/skerry/proto/api"
)

const (
	rivalCount = 4
	// keptHolders is how many of a name's latest sandboxes are compared with each new one.
	keptHolders = 3
)

// A contestedName is one that several clients create, from different places and at the same time.
type contestedName struct {
	text    string
	durable bool

	mu sync.Mutex
	// holders are the latest sandboxes that creates of it have given.
	holders []string
}

func newContestedNames() []*contestedName {
	return []*contestedName{{text: "ordinary"}, {text: "durable", durable: true}}
}

// note adds a sandbox to the holders, and returns the others.
func (n *contestedName) note(id string) (others []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	others = slices.DeleteFunc(slices.Clone(n.holders), func(other string) bool { return other == id })
	n.holders = slices.Concat(others[max(0, len(others)+1-keptHolders):], []string{id})
	return others
}

// contend creates the contested names, and pauses, moves and kills their sandboxes by name.
func (c *client) contend(ctx context.Context) {
	for sleep(ctx, c.dice.between(10*time.Millisecond, 3*time.Second)) {
		name := pick(c.dice, c.names)
		switch {
		case c.holdBack.Load():
		case c.dice.percent(20):
			c.callNamed("kill by name", name, http.MethodDelete, "", nil)
		case c.dice.percent(10):
			c.callNamed("pause by name", name, http.MethodPost, "/pause", nil)
		case c.dice.percent(10):
			to := api.Migrate{Region: pick(c.dice, c.world.regions).name}
			c.callNamed("move by name", name, http.MethodPost, "/migrate", to)
		default:
			c.createNamed(name)
		}
	}
}

func (c *client) callNamed(what string, name *contestedName, method, suffix string, body any) *answer {
	return c.send(what, request{method: method, path: "/sandboxes/" + name.text + suffix, body: body})
}

// createNamed returns the ID that it is given, or "".
func (c *client) createNamed(name *contestedName) string {
	body := api.NewSandbox{
		TemplateID: api.TemplateBase,
		Timeout:    new(c.longTimeout()),
		Metadata:   map[string]string{api.MetadataName: name.text},
	}
	if name.durable {
		body.Metadata[api.MetadataDurable] = "10s"
	}
	at := pick(c.dice, sites)
	header := map[string]string{api.HeaderLocation: fmt.Sprint(at.Lat, ",", at.Lon)}
	a := c.send("create by name", request{method: http.MethodPost, path: "/sandboxes", body: body, header: header})
	if !a.ok() {
		return ""
	}
	id := infoIn(a).SandboxID
	c.given.Store(id, name.text)
	c.world.history.note(id, "is given for the name %s by %s", name.text, a.gateway)
	for _, other := range name.note(id) {
		// No sandbox comes back from its end, so in this order the answers show that both lived at once.
		if c.exists(other) && c.exists(id) && c.exists(other) {
			c.world.history.broke(NameIsOne, id, "has the name %s, and so has %s", name.text, other)
		}
	}
	return id
}

func (c *client) exists(id string) bool {
	return c.send("get", request{method: http.MethodGet, path: "/sandboxes/" + id, sandbox: id}).ok()
}

// freeNames kills the sandboxes that have the contested names.
func (c *client) freeNames() (problem string) {
	for _, name := range c.names {
		if a := c.callNamed("kill by name", name, http.MethodDelete, "", nil); a.status != http.StatusNotFound {
			problem = fmt.Sprintf("a kill of %s gets: %s", name.text, a)
		}
	}
	return problem
}

// leftNames is for once the names are free.
func (c *crowd) leftNames() (problem string) {
	for _, name := range c.names {
		if id, problem := c.world.holderOf(name.text); id+problem != "" {
			return fmt.Sprintf("%s: %s%s", name.text, id, problem)
		}
	}
	return ""
}
