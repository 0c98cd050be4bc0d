package instance

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/node/cgroup"
	"skerry.dev/skerry/node/link"
	"skerry.dev/skerry/node/machine"
	"skerry.dev/skerry/node/network"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/relay"
)

const (
	guestURL        = "http://guest"
	teardownTimeout = 30 * time.Second
	maxGuestHeaders = 64 << 10
)

// An Instance is a running machine. It is safe for concurrent use.
type Instance struct {
	host    *Host
	id      string
	shape   *directorypb.Shape
	images  *nodepb.Images
	group   *cgroup.Group
	slot    *network.Slot   // nil until made
	machine machine.Machine // nil until started

	dialer    *link.Dialer
	transport *http.Transport
	control   guestpb.ControlClient
	snapshots atomic.Uint64 // counts their starts and their ends
	saving    sync.Mutex
	destroy   sync.Once
}

func (h *Host) newInstance(id string) *Instance {
	return &Instance{host: h, id: id, group: h.group.Child(id)}
}

func (in *Instance) dir() string { return in.host.path(machinesDir, in.id) }

func (in *Instance) spec() machine.Spec {
	return machine.Spec{
		ID: in.id, Dir: in.dir(), Group: in.group, Network: in.slot,
		Shape: machine.Shape{
			RootImage: in.host.imagePath(in.images.GetRoot()), GuestImage: in.host.imagePath(in.images.GetGuest()),
			CPUs: int(in.shape.Cpus), MemoryMB: int(in.shape.MemoryMb), DiskMB: int(in.shape.DiskMb),
		},
	}
}

func (in *Instance) attach(m machine.Machine) {
	in.machine = m
	in.dialer = link.NewDialer(func(ctx context.Context) (net.Conn, error) { return m.Dial(ctx, guestpb.Port) })
	in.transport = &http.Transport{
		DialContext:            in.openStream,
		MaxIdleConnsPerHost:    4,
		MaxResponseHeaderBytes: maxGuestHeaders,
		ResponseHeaderTimeout:  10 * time.Minute,
		DisableCompression:     true,
	}
	in.control = guestpb.NewControlClient(relay.Client{Transport: in.transport}, guestURL,
		connect.WithReadMaxBytes(maxGuestHeaders), connect.WithAcceptCompression("gzip", nil, nil))
}

// openStream tries again if a snapshot may have cut the opening short. Once it
// is open, a stream resumes by itself.
func (in *Instance) openStream(ctx context.Context, _, _ string) (net.Conn, error) {
	for {
		before := in.snapshots.Load()
		conn, err := in.dialer.DialContext(ctx)
		if err == nil || ctx.Err() != nil || before%2 == 0 && in.snapshots.Load() == before {
			return conn, err
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// await makes a control call, again until the daemon is there to answer it.
func (in *Instance) await(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		select {
		case <-in.Done():
			cancel(fmt.Errorf("%w: %s", machine.ErrGone, in.machine.Console()))
		case <-ctx.Done():
		}
	}()
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		err := call(ctx)
		if err == nil || connect.IsWireError(err) {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("the guest daemon did not answer: %w (%w)", context.Cause(ctx), err)
		case <-time.After(pause):
		}
	}
}

func (in *Instance) ping(ctx context.Context) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, guestURL+"/health", nil)
	if err != nil {
		return err
	}
	resp, err := in.transport.RoundTrip(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

// Guest returns the transport to the guest daemon. Nothing that it returns is to be trusted.
func (in *Instance) Guest() http.RoundTripper { return in.transport }

// MemoryMB returns how much of the host's memory the instance uses now.
func (in *Instance) MemoryMB() int64 {
	bytes, _ := in.group.MemoryBytes() // zero once it is gone
	return bytes >> 20
}

// PIDs returns the instance's host processes.
func (in *Instance) PIDs() []int { return in.group.PIDs() }

// Machine returns the runtime's handle.
func (in *Instance) Machine() machine.Machine { return in.machine }

// Done is closed once the machine has ended.
func (in *Instance) Done() <-chan struct{} { return in.machine.Done() }

// Cause says, for its user, why the machine ended by itself. Call it before Destroy.
func (in *Instance) Cause() string {
	if in.group.OOMKilled() {
		return fmt.Sprintf("it ran out of memory; its template allows %d MB", in.shape.MemoryMb)
	}
	cause := "its kernel or its first process ended"
	if console := in.machine.Console(); console != "" {
		cause += "; the end of its console:\n" + console
	}
	return cause
}

// Detach closes the connections to an instance that is to keep running.
func (in *Instance) Detach() {
	in.dialer.Close()
	in.transport.CloseIdleConnections()
}

// Destroy ends the instance and cuts its connections. What it held on the host
// is freed in the background.
func (in *Instance) Destroy() {
	in.destroy.Do(func() {
		if in.machine != nil {
			in.machine.Destroy()
			in.Detach()
		}
		in.host.teardowns.Go(in.teardown)
	})
}

func (in *Instance) teardown() {
	ctx, cancel := context.WithTimeout(context.Background(), teardownTimeout)
	defer cancel()
	if in.machine != nil {
		select {
		case <-in.Done():
		case <-ctx.Done():
		}
	}
	// A snapshot that was under way fails now, and must be done with the directory.
	in.saving.Lock()
	defer in.saving.Unlock()
	err := in.group.Destroy(ctx)
	if err == nil {
		if in.slot != nil {
			in.slot.Remove()
		}
		err = os.RemoveAll(in.dir())
	}
	if err != nil {
		in.host.cfg.Logger.Error("tearing down a machine; the next start tries again", "machine", in.id, "error", err)
	}
}
