package rebuild

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/gateway/restore"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/directory"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/identity/identitytest"
	"skerry.dev/skerry/region/membership/join"
	"skerry.dev/skerry/region/membership/ports"
	"skerry.dev/skerry/scheduler"
)

const (
	tenant    = "t"
	waitLimit = 90 * time.Second
)

var quiet = slog.New(slog.DiscardHandler)

// A world is real schedulers on loopback, which have joined with tokens. The test is its gateway.
type world struct {
	*testing.T
	authority *identity.Authority
	adminKey  string
	gateway   *identity.Credentials
	directory *directory.Cache
	cacheFile string
	hosts     []*host
}

type host struct {
	join.Host
	identity.ID
	address ports.Address
	stop    func() // nil while it is stopped
}

func newWorld(t *testing.T) (*world, *host) {
	t.Parallel()
	w := &world{T: t, cacheFile: filepath.Join(t.TempDir(), "directory")}
	first := &host{Host: join.Host(t.TempDir()), address: identitytest.Address(t)}
	_, err := first.Found(join.Founding{Region: "sjc", Address: first.address, Roles: join.Roles})
	w.check(err)
	w.authority, err = identity.OpenAuthority(first.AuthorityDir())
	w.check(err)
	w.adminKey, err = w.authority.AdminKey()
	w.check(err)
	w.gateway = w.issue(identity.ID{Role: identity.Gateway, Name: "g"})
	w.start(first)
	voters := []*directorypb.Member{{Name: first.Name, Address: first.address.String()}}
	w.directory, err = directory.Open(w.cacheFile, voters, w.gateway, w.gateway.Connect, quiet)
	w.check(err)
	w.background(w.directory.Run)
	w.addKey("first")
	return w, first
}

func (w *world) issue(id identity.ID) *identity.Credentials {
	creds, err := w.authority.Credentials(id, w.TempDir())
	w.check(err)
	return creds
}

func (w *world) join(region string) *host {
	h := &host{Host: join.Host(w.TempDir()), address: identitytest.Address(w)}
	now := time.Now()
	invitation := &joinpb.Invitation{
		Roles: []string{string(identity.Scheduler)}, Site: &joinpb.Site{Region: region}, UsesLeft: 1,
		CreatedUnixMs: now.UnixMilli(), ExpiresUnixMs: now.Add(time.Hour).UnixMilli(),
	}
	var voters []string
	for _, other := range w.hosts {
		voters = append(voters, other.address.String())
	}
	text, err := join.Invite(invitation, w.authority.Vault, w.gateway.Fingerprint(), voters)
	w.check(err)
	w.apply(&directorypb.Change{Kind: &directorypb.Change_Invite{Invite: invitation}})
	token, err := join.ParseToken(text)
	w.check(err)
	ctx, cancel := context.WithTimeout(w.Context(), waitLimit)
	defer cancel()
	_, err = h.Join(ctx, token, h.address, nil)
	w.check(err)
	return h
}

func (w *world) start(h *host) *host {
	dir := h.Dir(identity.Scheduler)
	creds, err := identity.Load(identity.Dir(dir), identity.Scheduler)
	w.check(err)
	place, _, err := join.ReadPlace(dir)
	w.check(err)
	h.ID = creds.ID
	if !slices.Contains(w.hosts, h) {
		w.hosts = append(w.hosts, h)
	}
	stop := w.background(func(ctx context.Context) {
		region := &directorypb.Region{Name: creds.Region}
		cfg := scheduler.Config{Credentials: creds, Dir: dir, Place: place, Region: region, Logger: quiet}
		if err := scheduler.Run(ctx, cfg); err != nil {
			w.Error(err)
		}
	})
	h.stop = func() { stop(); h.stop = nil }
	return h
}

func (w *world) background(fn func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() { fn(ctx) })
	stop = func() { cancel(); wg.Wait() }
	w.Cleanup(stop)
	return stop
}

func (w *world) check(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) fails(err error, part string) {
	w.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		w.Fatalf("got %v, want an error that mentions %q", err, part)
	}
}

func (w *world) eventually(what string, ok func() bool) {
	w.Helper()
	for deadline := time.Now().Add(waitLimit); !ok(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.Fatalf("still waiting until %s", what)
		}
	}
}

// retry is for what fails while a group has no leader.
func (w *world) retry(try func() error) {
	w.Helper()
	for deadline := time.Now().Add(waitLimit); ; time.Sleep(100 * time.Millisecond) {
		err := try()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			w.Fatal(err)
		}
	}
}

func (w *world) apply(change *directorypb.Change) {
	w.Helper()
	w.retry(func() error { return w.directory.Apply(w.Context(), change) })
}

func (w *world) addKey(id string) {
	key := &directorypb.Key{Id: id, Tenant: tenant, Sha256: id}
	w.apply(&directorypb.Change{Kind: &directorypb.Change_PutKey{PutKey: key}})
}

func (w *world) removeMember(role, region, name string) {
	removal := &directorypb.Removal{Role: role, Region: region, Name: name, UnixMs: 1}
	w.apply(&directorypb.Change{Kind: &directorypb.Change_Remove{Remove: removal}})
}

func (w *world) revokeKey(id string) {
	w.apply(&directorypb.Change{Kind: &directorypb.Change_RevokeKeyId{RevokeKeyId: id}})
}

func (w *world) hasKey(id string) bool { return w.directory.Current().Keys[id] != nil }

func (w *world) awaitVoters(n int) {
	w.Helper()
	w.eventually("the federation has its voters", func() bool { return len(w.directory.Current().Voters) == n })
}

func (w *world) client(h *host) schedulerpb.SchedulerClient {
	transport := w.gateway.Transport(identity.ID{Role: identity.Scheduler})
	transport.DisableKeepAlives = true
	client := &http.Client{Transport: transport, Timeout: waitLimit}
	return schedulerpb.NewSchedulerClient(client, "https://"+h.address.String())
}

func (w *world) leads(h *host) bool {
	status, _ := w.client(h).Status(w.Context(), &schedulerpb.StatusRequest{})
	return status.GetLeading()
}

// An rpc is a method of a scheduler's client.
type rpc[Req, Reply any] = func(schedulerpb.SchedulerClient, context.Context, *Req) (*Reply, error)

// call repeats a call at each of a region's schedulers until the leader answers.
func call[Req, Reply any](w *world, region string, method rpc[Req, Reply], req *Req) (reply *Reply, err error) {
	w.Helper()
	w.eventually("the leader of "+region+" answers", func() bool {
		return slices.ContainsFunc(w.hosts, func(h *host) bool {
			if h.Region != region || h.stop == nil {
				return false
			}
			reply, err = method(w.client(h), w.Context(), req)
			return err == nil || connect.IsWireError(err) && connect.CodeOf(err) != connect.CodeAborted
		})
	})
	return reply, err
}

// must repeats a call until it succeeds.
func must[Req, Reply any](w *world, region string, method rpc[Req, Reply], req *Req) (reply *Reply) {
	w.Helper()
	w.retry(func() (err error) { reply, err = call(w, region, method, req); return err })
	return reply
}

func ref(id string) *schedulerpb.Ref { return &schedulerpb.Ref{Tenant: tenant, Id: id} }

func (w *world) create(region string, checkpointEvery time.Duration) (id string) {
	w.Helper()
	w.retry(func() error {
		id = ids.NewSandbox(region)
		_, err := call(w, region, schedulerpb.SchedulerClient.Create, &schedulerpb.CreateRequest{
			Id: id, Tenant: tenant, TemplateId: api.TemplateBase,
			TimeoutMs: time.Hour.Milliseconds(), CheckpointIntervalMs: checkpointEvery.Milliseconds(),
		})
		return err
	})
	must(w, region, schedulerpb.SchedulerClient.Confirm, &schedulerpb.ConfirmRequest{Ids: []string{id}})
	return id
}

func (w *world) get(region, id string) *schedulerpb.Sandbox {
	w.Helper()
	return must(w, region, schedulerpb.SchedulerClient.Get, ref(id))
}

func (w *world) pause(region, id string) *schedulerpb.Sandbox {
	w.Helper()
	return must(w, region, schedulerpb.SchedulerClient.Pause, &schedulerpb.PauseRequest{Ref: ref(id)})
}

func (w *world) resume(region, id string) *schedulerpb.Sandbox {
	w.Helper()
	request := &schedulerpb.ResumeRequest{Ref: ref(id), TimeoutMs: time.Hour.Milliseconds()}
	return must(w, region, schedulerpb.SchedulerClient.Resume, request).Sandbox
}

func (w *world) deployment() restore.Deployment {
	return restore.Deployment{Credentials: w.gateway, Directory: w.directory.Current()}
}

func (w *world) tryBackUp(partial bool) ([]byte, error) {
	var file bytes.Buffer
	err := w.deployment().Save(w.Context(), w.adminKey, partial, func() io.Writer { return &file })
	return file.Bytes(), err
}

func (w *world) backUp() (file []byte) {
	w.Helper()
	w.retry(func() (err error) { file, err = w.tryBackUp(false); return err })
	return file
}

func (w *world) finish(opts api.FinishRestore) (result api.Restoration) {
	w.Helper()
	w.retry(func() (err error) { result, err = w.deployment().Finish(w.Context(), opts); return err })
	return result
}

func (w *world) commit(plan *Plan, err error) *Plan {
	w.Helper()
	w.check(err)
	defer plan.Close()
	w.check(plan.Commit())
	return plan
}

func (w *world) wantEffect(effects []api.Effect, action, name string) {
	w.Helper()
	if !slices.ContainsFunc(effects, func(e api.Effect) bool { return e.Action == action && e.Name == name }) {
		w.Errorf("%s is not said to be %s: %+v", name, action, effects)
	}
}
