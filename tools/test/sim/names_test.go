package sim

import (
	"net/http"
	"sync"
	"testing"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
)

func (w *world) birthRegion(id string) *region {
	born, _ := ids.BirthRegion(id)
	for _, r := range w.regions {
		if r.name == born {
			return r
		}
	}
	panic("no region has made " + id)
}

// isolate cuts processes off from all others, until heal is called.
func (w *world) isolate(processes ...*process) (heal func()) {
	inside := setOf(processes...)
	out := w.net.impose(&trouble{from: inside, to: ^inside, cut: true})
	in := w.net.impose(&trouble{from: ^inside, to: inside, cut: true})
	return func() {
		out()
		in()
	}
}

func TestCreatesOfOneNameAtOnceStartOneSandbox(t *testing.T) {
	replay(t, func(w *world, c *client) {
		given := make([]string, 12)
		var creating sync.WaitGroup
		for i := range given {
			rival := &client{crowd: c.crowd, dice: c.dice.split(), patient: true}
			creating.Go(func() { given[i] = rival.createNamed(c.names[0]) })
		}
		creating.Wait()
		for _, id := range given {
			if id == "" || id != given[0] {
				t.Errorf("the creates gave %q", given)
				break
			}
		}
		if id, _ := w.holderOf(c.names[0].text); id != given[0] {
			t.Errorf("the record has %q", id)
		}
	})
}

func TestANameWaitsForItsRegionAndOthersDoNot(t *testing.T) {
	replay(t, func(w *world, c *client) {
		first := c.createNamed(c.names[0])
		time.Sleep(time.Second)
		heal := w.isolate(w.birthRegion(first).members...)
		time.Sleep(10 * time.Second)
		if second := c.createNamed(c.names[0]); second != "" {
			t.Errorf("while the region of %s is cut off, its name gave %s", first, second)
		}
		if a := c.callNamed("get", c.names[0], http.MethodGet, "", nil); a.status != http.StatusServiceUnavailable {
			t.Errorf("a get gave %s", a)
		}
		if c.createNamed(c.names[1]) == "" {
			t.Error("another name could not be created")
		}
		heal()
		time.Sleep(15 * time.Second)
		if again := c.createNamed(c.names[0]); again != first {
			t.Errorf("afterwards it gave %q, and not %s", again, first)
		}
	})
}

func TestANameFollowsAFailover(t *testing.T) {
	replay(t, func(w *world, c *client) {
		first := c.createNamed(c.names[1])
		time.Sleep(time.Second)
		defer w.isolate(w.birthRegion(first).members...)()
		if again := c.createNamed(c.names[1]); again != first {
			t.Errorf("it gave %q, and not %s", again, first)
		}
	})
}

func TestANameIsFoundWithoutTheFederation(t *testing.T) {
	replay(t, func(w *world, c *client) {
		first := c.createNamed(c.names[0])
		time.Sleep(time.Second)
		for _, r := range w.regions {
			if r != w.birthRegion(first) {
				defer w.isolate(r.members...)()
			}
		}
		time.Sleep(10 * time.Second)
		if again := c.createNamed(c.names[0]); again != first {
			t.Errorf("it gave %q, and not %s", again, first)
		}
		if id := c.createNamed(&contestedName{text: "new"}); id != "" {
			t.Errorf("a new name gave %s", id)
		}
	})
}

// A federation that has been restored from a backup lacks the later records.
func TestANameThatTheFederationHasForgottenIsNotGivenTwice(t *testing.T) {
	replay(t, func(w *world, c *client) {
		name := c.names[0]
		first := c.createNamed(name)
		time.Sleep(time.Second)
		key := directorypb.NameKey(api.DefaultTenant, name.text)
		from := w.birthRegion(first).group.leader.Load().current()
		forget := &directorypb.NameRecords{Ids: map[string]string{key: first}}
		_, err := w.federationFor(from).DropNames(from.ctx, forget)
		if id, _ := w.holderOf(name.text); err != nil || id != "" {
			t.Errorf("the record still has %q: %v", id, err)
		}
		if a := c.callNamed("get", name, http.MethodGet, "", nil); !a.ok() {
			t.Errorf("a get gave %s", a)
		}
		again := c.createNamed(name)
		if id, _ := w.holderOf(name.text); again != first || id != first {
			t.Errorf("it gave %q, and the record has %q, in place of %s", again, id, first)
		}
	})
}
