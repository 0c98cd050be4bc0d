package servercmd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/identity/identitytest"
	"skerry.dev/skerry/region/membership/join"
	skerry "skerry.dev/skerry/sdk/go"
)

func TestOneServerGrowsAndOutlivesItsFirstHost(t *testing.T) {
	c := newCluster(t)
	key, err := c.admin.CreateKey(t.Context(), api.NewKey{Name: "first"})
	c.check(err)
	c.add("fra", 2)
	c.await("fra: fra1* fra2* fra3*")
	c.add("sjc", 2)
	c.add("own", 1, "acme")
	c.add("sin", 1)
	c.await("fra: fra1* fra2* fra3 own: own1 sin: sin1* sjc: sjc1* sjc2*")

	gateway, _, err := c.addHost("join", c.token(api.NewJoinToken{Roles: []string{"gateway"}}).Token)
	c.check(err)
	c.start(gateway)
	c.refused(c.admin.RemoveMember(t.Context(), "gateway", false), "ask another")
	c.use(gateway)
	c.settle()

	// It is alive, and leads both groups.
	old := c.credentials("fra-scheduler-1", identity.Scheduler)
	c.check(c.reaches(old, "fra-scheduler-2"))
	c.check(c.admin.RemoveMember(t.Context(), "gateway", false))
	c.check(c.admin.RemoveMember(t.Context(), "fra-scheduler-1", false))
	c.await("fra: fra2* fra3* own: own1 sin: sin1* sjc: sjc1* sjc2*")
	for _, creds := range []*identity.Credentials{old, c.credentials("fra-scheduler-1", identity.Gateway)} {
		for _, host := range []string{"fra-scheduler-2", "sin-scheduler-1", "own-scheduler-1"} {
			c.eventually(creds.Name+" to be locked out of "+host, func() error {
				if c.reaches(creds, host) == nil {
					return errors.New("it is let in")
				}
				return nil
			})
		}
	}
	_ = c.hosts["fra-scheduler-1"].stop()
	_, err = command(t.Context(), "serve", "--dir", c.hosts["fra-scheduler-1"].dir,
		"--listen=127.0.0.1:0", "--log-level=error")
	c.refused(err, "has been removed")

	// The authority has outlasted that host. A dead voter is replaced, and no name comes back.
	_, _, err = c.addHost("join", c.token(api.NewJoinToken{Roles: []string{"scheduler"}, Region: "fra"}).Token,
		"--name=fra-scheduler-1")
	c.refused(err, "has been removed")
	c.add("fra", 1)
	c.await("fra: fra2* fra3* fra4 own: own1 sin: sin1* sjc: sjc1* sjc2*")
	c.settle()
	c.check(c.hosts["fra-scheduler-2"].stop())
	c.eventually("the dead voter's removal", func() error {
		return c.admin.RemoveMember(t.Context(), "fra-scheduler-2", false)
	})
	c.await("fra: fra3* fra4* own: own1 sin: sin1* sjc: sjc1* sjc2*")

	c.refused(c.admin.RemoveMember(t.Context(), "sin-scheduler-1", true), "last scheduler")
	c.check(c.admin.RemoveRegion(t.Context(), "SJC", false))
	c.await("fra: fra3* fra4* own: own1 sin: sin1*")
	_, err = c.admin.CreateJoinToken(t.Context(), api.NewJoinToken{
		Roles:    []string{"scheduler"},
		Region:   "sjc",
		Position: "1,1",
	})
	c.refused(err, "cannot be used again")
	user := skerry.New("http://"+gateway.listen, key.Secret)
	defer user.Close()
	if _, err := user.Get(t.Context(), "sjc"+strings.Repeat("a", 20)); skerry.StatusOf(err) != http.StatusNotFound {
		t.Errorf("with the first key, an ID of the removed region gives %v", err)
	}
}

func TestARemovalKeepsTheMajority(t *testing.T) {
	c := newCluster(t)
	c.add("fra", 2)
	c.await("fra: fra1* fra2* fra3*")
	c.settle()
	c.check(c.hosts["fra-scheduler-3"].stop())
	// Without 2, only the dead one would be left beside 1.
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
	defer cancel()
	if c.admin.RemoveMember(ctx, "fra-scheduler-2", false) == nil {
		t.Error("it has left")
	}
	c.await("fra: fra1* fra2*leaving fra3*")
	c.check(c.admin.RemoveMember(t.Context(), "fra-scheduler-3", false))
	c.await("fra: fra1*")
}

func TestTokens(t *testing.T) {
	c := newCluster(t)
	node := api.NewJoinToken{Roles: []string{"node"}, Region: "Fra"}
	joinWith := func(token string, flags ...string) error {
		_, _, err := c.addHost(append([]string{"join", token}, flags...)...)
		return err
	}
	once := c.token(node)
	c.refused(joinWith(once.Token[:len(once.Token)-12]), "not whole")
	c.refused(joinWith(c.adminKey), "starts with")
	c.refused(joinWith(once.Token, "--name=fra-scheduler-1"), "another member's")
	c.refused(joinWith(once.Token, "--address=192.0.2.1"), "this host's own")
	c.refused(joinWith(once.Token, "--dir", c.hosts["fra-scheduler-1"].dir+"/scheduler/place"), "not a directory")
	c.check(joinWith("\ufeff" + once.Token[:70] + "\r\n " + once.Token[70:] + "\r\n")) // none of those has spent it
	c.refused(joinWith(once.Token), "used up")
	c.refused(joinWith(c.token(node).Token, "--dir", c.hosts["fra-node-1"].dir), "not empty")

	revoked := c.token(node)
	c.check(c.admin.RevokeJoinToken(t.Context(), revoked.ID))
	c.refused(joinWith(revoked.Token), "revoked")
	node.Seconds = 1
	brief := c.token(node)
	time.Sleep(time.Until(brief.ExpiresAt) + 10*time.Millisecond)
	c.refused(joinWith(brief.Token), "expired")
	if left, err := c.admin.JoinTokens(t.Context()); len(left) != 1 || left[0].Token != "" {
		t.Errorf("the tokens are %+v, %v", left, err)
	}

	for refusal, asked := range map[string]api.NewJoinToken{
		"roles must":       {Roles: []string{"king"}},
		"needs a region":   {Roles: []string{"node"}},
		"no scheduler yet": {Roles: []string{"node"}, Region: "frra"},
		"needs a position": {Roles: []string{"scheduler"}, Region: "frra"},
		"another position": {Roles: []string{"scheduler"}, Region: "fra", Position: "1,1"},
		"other tenants":    {Roles: []string{"scheduler"}, Region: "fra", Tenants: []string{"acme"}},
		"is reserved": {
			Roles:    []string{"gateway", "scheduler"},
			Region:   "own",
			Position: "1,1",
			Tenants:  []string{"acme"},
		},
		"at most": {Roles: []string{"gateway"}, Seconds: api.MaxTokenSeconds + 1},
	} {
		_, err := c.admin.CreateJoinToken(t.Context(), asked)
		c.refused(err, refusal)
	}

	// A scheduler can open what the gateway seals. No file of a node's or a gateway's has the key to that.
	gateway := c.credentials("fra-scheduler-1", identity.Gateway)
	opener := c.credentials("fra-scheduler-1", identity.Scheduler)
	sealed, err := gateway.Keys.Seal("use", "value")
	if value, openErr := opener.Keys.Unseal("use", sealed); value != "value" {
		t.Error(err, openErr)
	}
	first := join.Host(c.hosts["fra-scheduler-1"].dir)
	nodeHost := c.hosts["fra-node-1"].dir
	for name, dirs := range map[string][]string{
		"seal.key":     {first.Dir(identity.Gateway), join.Host(nodeHost).Dir(identity.Node)},
		"workload.pem": {first.Dir(identity.Gateway), join.Host(nodeHost).Dir(identity.Node)},
		"admin.key":    {first.Dir(identity.Gateway), first.Dir(identity.Scheduler), nodeHost},
	} {
		secret, err := os.ReadFile(filepath.Join(first.AuthorityDir(), name))
		c.check(err)
		for _, dir := range dirs {
			c.check(filepath.WalkDir(dir, func(path string, _ os.DirEntry, _ error) error {
				if data, _ := os.ReadFile(path); bytes.Contains(data, secret) {
					t.Errorf("%s has %s", path, name)
				}
				return nil
			}))
		}
	}

	// Another deployment at the same address is told nothing.
	token := c.token(api.NewJoinToken{Roles: []string{"gateway"}})
	c.check(c.hosts["fra-scheduler-1"].stop())
	other, _, err := c.addHost("init", "--roles=scheduler", "--address", token.Addresses[0])
	c.check(err)
	c.start(other)
	c.eventually("the stranger to be found out", func() error {
		if err := joinWith(token.Token, "--timeout=1s"); !strings.Contains(fmt.Sprint(err), "another deployment") {
			return fmt.Errorf("joining gave: %w", err)
		}
		return nil
	})
}

func TestCertificatesRenewThemselvesEvenOnceAllHaveExpired(t *testing.T) {
	c := newCluster(t, "--certificate-lifetime=10s")
	c.add("fra", 2)
	c.add("own", 1, "acme") // not a voter
	const all = "fra: fra1* fra2* fra3* own: own1"
	c.await(all)
	first := c.credentials("own-scheduler-1", identity.Scheduler)
	time.Sleep(time.Until(first.Expires()) + 10*time.Millisecond)
	if c.reaches(first, "fra-scheduler-1") == nil {
		t.Error("an expired certificate is let in")
	}
	c.eventually("a renewed one to be let in", func() error {
		return c.reaches(c.credentials("own-scheduler-1", identity.Scheduler), "fra-scheduler-1")
	})

	for _, h := range c.hosts {
		c.check(h.stop())
	}
	time.Sleep(join.MinLifetime)
	for _, h := range c.hosts {
		c.start(h)
	}
	c.await(all)
}

func TestASchedulerMovesToAnotherAddress(t *testing.T) {
	c := newCluster(t)
	move := func(name string) {
		h := c.hosts[name]
		c.check(h.stop())
		h.address = identitytest.Address(t)
		_, err := command(t.Context(), "init", "--dir", h.dir, "--address", h.address.String())
		c.check(err)
		c.start(h)
		c.eventually("the new address", func() error {
			members, err := c.admin.Members(t.Context())
			if !slices.ContainsFunc(members, func(m api.Member) bool { return m.Address == h.address.String() }) {
				return fmt.Errorf("%+v, %w", members, err)
			}
			return nil
		})
		c.settle()
	}
	move("fra-scheduler-1")
	c.add("fra", 2)
	c.await("fra: fra1* fra2* fra3*")
	c.settle()
	move("fra-scheduler-2")
	_, err := command(t.Context(), "init", "--dir", c.hosts["fra-scheduler-2"].dir, "--region=sjc")
	c.refused(err, "part of a deployment already")
}
