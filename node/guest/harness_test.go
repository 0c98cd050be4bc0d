package guest

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/node/guest/account"
	"skerry.dev/skerry/node/guest/changes"
	"skerry.dev/skerry/node/guest/spawn"
	"skerry.dev/skerry/proto/e2b/filesystempb"
	"skerry.dev/skerry/proto/e2b/processpb"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/tools/test/need"
)

// These tests run the daemon's handler on the host, without cgroups. What takes
// a sandbox is tested in skerry-guest.

const userID, otherID, staffID = 54321, 54322, 54323

var spawner = spawn.New(nil)

// A daemon is a handler with made-up users, and clients for it.
type daemon struct {
	*testing.T
	ctx       context.Context
	server    *httptest.Server
	etc, home string
	kernel    *fakeKernel

	control    guestpb.ControlClient
	process    processpb.ProcessClient
	filesystem filesystempb.FilesystemClient
}

type fakeKernel struct {
	mu    sync.Mutex
	calls []string
}

func (k *fakeKernel) SetClock(now time.Time) error { return k.record(fmt.Sprint("clock ", now.Year())) }
func (k *fakeKernel) Reseed(seed []byte) error     { return k.record("seed " + string(seed)) }

func (k *fakeKernel) Trust([]byte) error              { return nil }
func (k *fakeKernel) ResetConnections()               {}
func (k *fakeKernel) SetAddress(a netip.Prefix) error { return k.record("address " + a.String()) }

func (k *fakeKernel) FreezeDisk(freeze bool) error { return k.record(fmt.Sprint("freeze ", freeze)) }

func (k *fakeKernel) record(call string) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.calls = append(k.calls, call)
	return nil
}

func newDaemon(t *testing.T) *daemon {
	need.Root(t)
	t.Parallel()
	d := &daemon{T: t, ctx: t.Context(), etc: t.TempDir(), home: t.TempDir(), kernel: new(fakeKernel)}
	d.check(os.Chmod(filepath.Dir(d.home), 0o755))
	d.check(os.Chmod(d.home, 0o755))
	d.check(os.Chown(d.home, userID, userID))
	d.check(os.WriteFile(d.etc+"/passwd", fmt.Appendf(nil,
		"user:x:%[1]d:%[1]d::%[3]s:/bin/sh\nother:x:%[2]d:%[2]d::%[3]s:/bin/sh\n", userID, otherID, d.home), 0o644))
	d.check(os.WriteFile(d.etc+"/group", fmt.Appendf(nil, "user:x:%d:\nstaff:x:%d:nobody,user\n", userID, staffID), 0o644))

	home, err := os.Open(d.home)
	d.check(err)
	t.Cleanup(func() { home.Close() })
	tracker := changes.New(int(home.Fd()), int(home.Fd()))
	config := Config{Accounts: account.NewDatabase(d.etc), Spawner: spawner, Kernel: d.kernel, Changes: tracker}
	handler, err := NewHandler(config)
	d.check(err)
	d.server = httptest.NewServer(handler)
	client := d.server.Client()
	client.Transport.(*http.Transport).DisableCompression = true
	d.control = guestpb.NewControlClient(client, d.server.URL)
	d.process = processpb.NewProcessClient(client, d.server.URL, connect.WithProtoJSON())
	d.filesystem = filesystempb.NewFilesystemClient(client, d.server.URL, connect.WithProtoJSON())
	t.Cleanup(d.close)
	return d
}

func (d *daemon) close() {
	list, _ := d.process.List(context.Background(), &processpb.ListRequest{})
	for _, c := range list.GetProcesses() {
		_, _ = d.process.SendSignal(context.Background(),
			&processpb.SendSignalRequest{Process: byPID(c.GetPid()), Signal: processpb.Signal_SIGNAL_SIGKILL})
	}
	d.server.CloseClientConnections()
	d.server.Close()
}

func (d *daemon) check(err error) {
	d.Helper()
	if err != nil {
		d.Fatal(err)
	}
}

func (d *daemon) equal(got, want any) {
	d.Helper()
	if g, w := fmt.Sprint(got), fmt.Sprint(want); g != w {
		d.Errorf("got %.300q (%d bytes), want %.300q (%d bytes)", g, len(g), w, len(w))
	}
}

func (d *daemon) wantCode(err error, code connect.Code) {
	d.Helper()
	if err == nil || connect.CodeOf(err) != code {
		d.Errorf("error is %v, want %v", err, code)
	}
}

func (d *daemon) eventually(what string, ok func() bool) {
	d.Helper()
	for deadline := time.Now().Add(30 * time.Second); !ok(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			d.Fatalf("still waiting until %s", what)
		}
	}
}

// withHeader returns a context whose call carries a header.
func (d *daemon) withHeader(name, value string) context.Context {
	ctx, call := connect.NewClientContext(d.ctx)
	call.RequestHeader().Set(name, value)
	return ctx
}

func (d *daemon) path(name string) string { return filepath.Join(d.home, name) }

func (d *daemon) put(name, content string) {
	d.Helper()
	d.check(os.MkdirAll(filepath.Dir(d.path(name)), 0o755))
	d.check(os.WriteFile(d.path(name), []byte(content), 0o644))
}

func (d *daemon) content(name string) string {
	content, _ := os.ReadFile(d.path(name))
	return string(content)
}

func byPID(pid uint32) *processpb.Selector {
	return &processpb.Selector{By: &processpb.Selector_Pid{Pid: pid}}
}

func shell(script string) *processpb.StartRequest {
	return &processpb.StartRequest{Process: &processpb.Config{Cmd: "sh", Args: []string{"-c", script}}}
}

// A follower is a client of Start or Connect.
type follower struct {
	next       func() (*processpb.Event, error) // returns nil at the end
	disconnect func() error

	pid                 uint32
	stdout, stderr, pty string
	keepalives          int
	end                 *processpb.Event_End
	err                 error
}

func newFollower[T any](
	d *daemon, stream *connect.ServerStreamForClient[T], event func(*T) *processpb.Event,
) *follower {
	d.Cleanup(func() { stream.Close() })
	f := &follower{disconnect: stream.Close, next: func() (*processpb.Event, error) {
		if !stream.Receive() {
			return nil, stream.Err()
		}
		return event(stream.Msg()), nil
	}}
	return f.until(func() bool { return f.pid != 0 })
}

// until takes events until done says so or the stream ends.
func (f *follower) until(done func() bool) *follower {
	for !done() {
		var e *processpb.Event
		e, f.err = f.next()
		if e == nil {
			break
		}
		f.pid += e.GetStart().GetPid()
		f.stdout += string(e.GetData().GetStdout())
		f.stderr += string(e.GetData().GetStderr())
		f.pty += string(e.GetData().GetPty())
		f.end = e.GetEnd()
		if e.GetKeepalive() != nil {
			f.keepalives++
		}
	}
	return f
}

func (f *follower) wait() *follower { return f.until(func() bool { return false }) }

func (d *daemon) start(ctx context.Context, req *processpb.StartRequest) *follower {
	stream, err := d.process.Start(ctx, req)
	d.check(err)
	return newFollower(d, stream, (*processpb.StartResponse).GetEvent)
}

func (d *daemon) connect(ctx context.Context, sel *processpb.Selector) *follower {
	stream, err := d.process.Connect(ctx, &processpb.ConnectRequest{Process: sel})
	d.check(err)
	return newFollower(d, stream, (*processpb.ConnectResponse).GetEvent)
}

func (d *daemon) run(script string) *follower { return d.start(d.ctx, shell(script)).wait() }

func (d *daemon) running() []*processpb.ListResponse_Command {
	list, err := d.process.List(d.ctx, &processpb.ListRequest{})
	d.check(err)
	return list.GetProcesses()
}
