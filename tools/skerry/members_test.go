package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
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
	"skerry.dev/skerry/region/membership/ports"
	skerry "skerry.dev/skerry/sdk/go"
)

// A cluster is real gateways and schedulers on loopback, which have joined as an operator's would.
type cluster struct {
	*testing.T
	adminKey string
	admin    *skerry.Admin
	hosts    map[string]*clusterHost // by their last member's name
}

type clusterHost struct {
	dir, listen string
	address     ports.Address
	stop        func() error // nil while it is stopped
}

func command(ctx context.Context, args ...string) (string, error) {
	var out bytes.Buffer
	root := rootCommand()
	root.SetArgs(append(args, "--flags-only"))
	root.SetOut(&out)
	root.SetErr(&out)
	err := root.ExecuteContext(ctx)
	return out.String(), err
}

func newCluster(t *testing.T, flags ...string) *cluster {
	t.Parallel()
	c := &cluster{T: t, hosts: map[string]*clusterHost{}}
	first, result, err := c.enrol(append([]string{"init", "--region=FRA", "--position=50,8", "--roles=Scheduler,gateway"}, flags...)...)
	c.check(err)
	c.adminKey = result.AdminKey
	c.start(first)
	c.use(first)
	c.await("fra: fra-scheduler-1*")
	return c
}

func (c *cluster) use(h *clusterHost) {
	client := skerry.New("http://"+h.listen, c.adminKey)
	c.admin = client.Admin()
	c.Cleanup(client.Close)
}

func (c *cluster) enrol(args ...string) (*clusterHost, enrolled, error) {
	h := &clusterHost{dir: c.TempDir(), listen: identitytest.Address(c).String(), address: identitytest.Address(c)}
	var result enrolled
	out, err := command(c.Context(), append([]string{args[0], "--json", "--dir", h.dir, "--address", h.address.String()}, args[1:]...)...)
	if err == nil {
		c.check(json.Unmarshal([]byte(out), &result))
		c.hosts[result.Members[len(result.Members)-1].Name] = h
	}
	return h, result, err
}

func (c *cluster) start(h *clusterHost) {
	ctx, cancel := context.WithCancel(context.Background())
	s, ended := server{dir: h.dir, gateway: gatewayConfig{listen: h.listen}}, make(chan error, 1)
	gatewayFlags(rootCommand(), &s.gateway) // for their defaults
	s.gateway.listen, s.monitor.LogLevel = h.listen, 100
	if testing.Verbose() {
		s.monitor.LogLevel = 0
	}
	go func() { ended <- s.run(ctx, io.Discard) }()
	h.stop = func() error {
		cancel()
		h.stop = nil
		return <-ended
	}
	c.Cleanup(func() {
		if h.stop != nil {
			_ = h.stop() // a removed one says so
		}
	})
}

func (c *cluster) token(asked api.NewJoinToken) (token api.JoinToken) {
	c.Helper()
	c.eventually("a token is made", func() (err error) {
		token, err = c.admin.CreateJoinToken(c.Context(), asked)
		return err
	})
	return token
}

// add starts n more schedulers.
func (c *cluster) add(region string, n uint32, tenants ...string) {
	c.Helper()
	token := c.token(api.NewJoinToken{Roles: []string{"scheduler"}, Region: region, Position: "50,8", Uses: n, Tenants: tenants})
	for range n {
		h, _, err := c.enrol("join", token.Token)
		c.check(err)
		c.start(h)
	}
}

// await waits for these schedulers, with a star for a voter of the federation, and for each region to have a leader.
func (c *cluster) await(want string) {
	c.Helper()
	c.eventually(want, func() error {
		members, err := c.admin.Members(c.Context())
		var got []string
		for _, m := range members {
			if m.Role == "scheduler" && m.State != api.MemberRemoved {
				if !slices.Contains(got, m.Region+":") {
					got = append(got, m.Region+":")
				}
				got = append(got, m.Name+map[bool]string{true: "*"}[m.Voter]+strings.TrimPrefix(m.State, api.MemberActive))
			}
		}
		if text := strings.ReplaceAll(strings.Join(got, " "), "-scheduler-", ""); text != strings.ReplaceAll(want, "-scheduler-", "") {
			return fmt.Errorf("there are %s (%w)", text, err)
		}
		regions, err := c.admin.Status(c.Context())
		if i := slices.IndexFunc(regions, func(r api.RegionStatus) bool { return r.Leader == "" || !r.Leased }); i >= 0 {
			return fmt.Errorf("%s has no leader, or no lease", regions[i].Name)
		}
		return err
	})
}

// settle waits until every scheduler has caught up, and has had its vote.
func (c *cluster) settle() {
	c.Helper()
	c.eventually("all have caught up", func() error {
		settled, err := c.admin.Settled(c.Context())
		if waiting := slices.DeleteFunc(settled.WaitingFor, func(why string) bool { return strings.Contains(why, "node") }); len(waiting) > 0 {
			return errors.New(strings.Join(waiting, "; "))
		}
		return err
	})
}

func (c *cluster) eventually(what string, try func() error) {
	c.Helper()
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(100 * time.Millisecond) {
		if err := try(); err == nil {
			return
		} else if time.Now().After(deadline) {
			c.Fatalf("still waiting for %s: %v", what, err)
		}
	}
}

func (c *cluster) check(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *cluster) refused(err error, part string) {
	c.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		c.Errorf("got %v, want a refusal with %q", err, part)
	}
}

func (c *cluster) credentials(host string, role identity.Role) *identity.Credentials {
	creds, err := identity.Load(identity.Dir(join.Host(c.hosts[host].dir).Dir(role)), role)
	c.check(err)
	return creds
}

// reaches reports whether a scheduler lets the holder of some credentials in.
func (c *cluster) reaches(creds *identity.Credentials, host string) error {
	transport := creds.Transport(identity.ID{})
	defer transport.CloseIdleConnections()
	resp, err := (&http.Client{Transport: transport, Timeout: time.Minute}).Get("https://" + c.hosts[host].address.String())
	if err == nil {
		resp.Body.Close()
	}
	return err
}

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

	gateway, _, err := c.enrol("join", c.token(api.NewJoinToken{Roles: []string{"gateway"}}).Token)
	c.check(err)
	c.start(gateway)
	c.refused(c.admin.RemoveMember(t.Context(), "gateway", false), "ask another")
	c.use(gateway)
	c.settle()

	// It is alive, and leads both groups.
	old := c.credentials("fra-scheduler-1", identity.Scheduler)
	c.check(c.reaches(old, "fra-scheduler-2"))
	c.check(errors.Join(c.admin.RemoveMember(t.Context(), "gateway", false), c.admin.RemoveMember(t.Context(), "fra-scheduler-1", false)))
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
	_, err = command(t.Context(), "serve", "--dir", c.hosts["fra-scheduler-1"].dir, "--listen=127.0.0.1:0", "--log-level=error")
	c.refused(err, "has been removed")

	// The authority has outlasted that host. A dead voter is replaced, and no name comes back.
	_, _, err = c.enrol("join", c.token(api.NewJoinToken{Roles: []string{"scheduler"}, Region: "fra"}).Token, "--name=fra-scheduler-1")
	c.refused(err, "has been removed")
	c.add("fra", 1)
	c.await("fra: fra2* fra3* fra4 own: own1 sin: sin1* sjc: sjc1* sjc2*")
	c.settle()
	c.check(c.hosts["fra-scheduler-2"].stop())
	c.eventually("the dead voter's removal", func() error { return c.admin.RemoveMember(t.Context(), "fra-scheduler-2", false) })
	c.await("fra: fra3* fra4* own: own1 sin: sin1* sjc: sjc1* sjc2*")

	c.refused(c.admin.RemoveMember(t.Context(), "sin-scheduler-1", true), "last scheduler")
	c.check(c.admin.RemoveRegion(t.Context(), "SJC", false))
	c.await("fra: fra3* fra4* own: own1 sin: sin1*")
	_, err = c.admin.CreateJoinToken(t.Context(), api.NewJoinToken{Roles: []string{"scheduler"}, Region: "sjc", Position: "1,1"})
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
		_, _, err := c.enrol(append([]string{"join", token}, flags...)...)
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
		"is reserved":      {Roles: []string{"gateway", "scheduler"}, Region: "own", Position: "1,1", Tenants: []string{"acme"}},
		"at most":          {Roles: []string{"gateway"}, Seconds: api.MaxTokenSeconds + 1},
	} {
		_, err := c.admin.CreateJoinToken(t.Context(), asked)
		c.refused(err, refusal)
	}

	// A scheduler can open what the gateway seals. No file of a node's or a gateway's has the key to that.
	gateway, opener := c.credentials("fra-scheduler-1", identity.Gateway), c.credentials("fra-scheduler-1", identity.Scheduler)
	sealed, err := gateway.Seal("use", "value")
	if value, openErr := opener.Unseal("use", sealed); value != "value" {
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
	other, _, err := c.enrol("init", "--roles=scheduler", "--address", token.Addresses[0])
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
