package servercmd

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/identity/identitytest"
	"skerry.dev/skerry/region/membership/join"
	"skerry.dev/skerry/region/membership/ports"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/server/hosts"
	"skerry.dev/skerry/tools/server/roles"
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
	first, result, err := c.addHost(append([]string{
		"init", "--region=FRA", "--position=50,8", "--roles=Scheduler,gateway",
	}, flags...)...)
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

func (c *cluster) addHost(args ...string) (*clusterHost, hosts.Summary, error) {
	h := &clusterHost{dir: c.TempDir(), listen: identitytest.Address(c).String(), address: identitytest.Address(c)}
	var result hosts.Summary
	out, err := command(c.Context(),
		append([]string{args[0], "--json", "--dir", h.dir, "--address", h.address.String()}, args[1:]...)...)
	if err == nil {
		c.check(json.Unmarshal([]byte(out), &result))
		c.hosts[result.Members[len(result.Members)-1].Name] = h
	}
	return h, result, err
}

func (c *cluster) start(h *clusterHost) {
	ctx, cancel := context.WithCancel(context.Background())
	s := roles.Server{Dir: h.dir}
	s.Gateway.AddFlags(new(pflag.FlagSet)) // for their defaults
	s.Gateway.Listen = h.listen
	s.Monitor.LogLevel = 100
	if testing.Verbose() {
		s.Monitor.LogLevel = 0
	}
	ended := make(chan error, 1)
	go func() { ended <- s.Run(ctx, io.Discard) }()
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
	token := c.token(api.NewJoinToken{
		Roles:    []string{"scheduler"},
		Region:   region,
		Position: "50,8",
		Uses:     n,
		Tenants:  tenants,
	})
	for range n {
		h, _, err := c.addHost("join", token.Token)
		c.check(err)
		c.start(h)
		c.awaitListed(h)
	}
}

// awaitListed waits for a new scheduler to enter the directory. The federation chooses its
// voters in that order, so the next one must not overtake it.
func (c *cluster) awaitListed(h *clusterHost) {
	c.Helper()
	isIt := func(s api.SchedulerStatus) bool { return s.Address == h.address.String() }
	c.eventually("the new scheduler to be listed", func() error {
		regions, err := c.admin.Status(c.Context())
		for _, region := range regions {
			if slices.ContainsFunc(region.Schedulers, isIt) {
				return nil
			}
		}
		return errors.Join(errors.New("no region has it"), err)
	})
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
		text := strings.ReplaceAll(strings.Join(got, " "), "-scheduler-", "")
		if text != strings.ReplaceAll(want, "-scheduler-", "") {
			return errors.Join(fmt.Errorf("there are %s", text), err)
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
		waiting := slices.DeleteFunc(settled.WaitingFor, func(why string) bool { return strings.Contains(why, "node") })
		if len(waiting) > 0 {
			return errors.New(strings.Join(waiting, "; "))
		}
		return err
	})
}

func (c *cluster) eventually(what string, try func() error) {
	c.Helper()
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(100 * time.Millisecond) {
		err := try()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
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
	resp, err := (&http.Client{
		Transport: transport,
		Timeout:   time.Minute,
	}).Get("https://" + c.hosts[host].address.String())
	if err == nil {
		resp.Body.Close()
	}
	return err
}
