package instance

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"skerry.dev/skerry/node/link"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/region/transport/relay"
)

const (
	guestURL        = "http://guest"
	maxGuestHeaders = 64 << 10
)

// A guestClient is the connections to a guest daemon. When that first hears from
// a new one, it drops the calls of the last.
type guestClient struct {
	dialer    *link.Dialer
	transport *http.Transport
	control   guestpb.ControlClient
}

// connect gives the instance a new client.
func (in *Instance) connect() {
	g := &guestClient{dialer: link.NewDialer(func(ctx context.Context) (net.Conn, error) { return in.machine.Dial(ctx, guestpb.Port) })}
	g.transport = &http.Transport{
		DialContext:            func(ctx context.Context, _, _ string) (net.Conn, error) { return in.openStream(ctx, g.dialer) },
		MaxIdleConnsPerHost:    4,
		MaxResponseHeaderBytes: maxGuestHeaders,
		ResponseHeaderTimeout:  10 * time.Minute,
		DisableCompression:     true,
	}
	g.control = guestpb.NewControlClient(relay.Client{Transport: g.transport}, guestURL,
		connect.WithReadMaxBytes(maxGuestHeaders), connect.WithAcceptCompression("gzip", nil, nil))
	in.guest.Store(g)
}

// openStream tries again if a snapshot may have cut the opening short. Once it
// is open, a stream resumes by itself.
func (in *Instance) openStream(ctx context.Context, dialer *link.Dialer) (net.Conn, error) {
	for {
		before := in.snapshots.Load()
		conn, err := dialer.DialContext(ctx)
		if err == nil || ctx.Err() != nil || before%2 == 0 && in.snapshots.Load() == before {
			return conn, err
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// Guest returns the transport to the guest daemon. Nothing that it returns is to be trusted.
func (in *Instance) Guest() http.RoundTripper { return in.guest.Load().transport }

func (in *Instance) control() guestpb.ControlClient { return in.guest.Load().control }

// Detach cuts the connections to an instance, and leaves it as it is.
func (in *Instance) Detach() {
	g := in.guest.Load()
	g.dialer.Close()
	g.transport.CloseIdleConnections()
}

// Flush makes the streams of the guest's commands send what there is, and end.
func (in *Instance) Flush(ctx context.Context) error {
	_, err := in.control().Flush(ctx, &guestpb.FlushRequest{})
	return err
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
	resp, err := in.Guest().RoundTrip(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

// refresh sets the guest's clock, and does what else req asks.
func (in *Instance) refresh(ctx context.Context, req *guestpb.RefreshRequest) error {
	return in.await(ctx, func(ctx context.Context) error {
		// A copy is slow to answer at first, and its clock would be behind by that much.
		if in.runtime.Info().OwnClock {
			if err := in.ping(ctx); err != nil {
				return err
			}
			req.Now = timestamppb.Now()
		}
		_, err := in.control().Refresh(ctx, req)
		return err
	})
}
