package keys

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/keyringpb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/transport/portmux"
)

const (
	protocol = "skerry-keys/1"
	maxBytes = 1 << 20
	// dialTimeout passes over a silent scheduler.
	dialTimeout = time.Second
	// maxCalls bounds the connections to one scheduler. Further calls wait.
	maxCalls = 16
)

// A caller asks one scheduler after another.
type caller struct {
	http *http.Client
	last atomic.Pointer[string] // the address that answered last
}

func newCaller(creds *identity.Credentials, peers identity.ID) *caller {
	config := creds.TLS(peers)
	return &caller{http: &http.Client{Transport: &http.Transport{
		DialTLSContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, dialTimeout)
			defer cancel()
			return portmux.Dial(ctx, address, protocol, config)
		},
		MaxConnsPerHost: maxCalls, IdleConnTimeout: idleTimeout / 2, DisableCompression: true,
	}}}
}

// ask returns the first success. A refusal counts for no more than silence, since one
// scheduler's record may be behind another's. Each gets patience to answer in.
func ask[Req, Reply any](ctx context.Context, c *caller, addresses []string, patience time.Duration, req *Req,
	method func(keyringpb.KeysClient, context.Context, *Req) (*Reply, error),
) (*Reply, error) {
	if last := c.last.Load(); last != nil {
		first := max(0, slices.Index(addresses, *last))
		addresses = slices.Concat(addresses[first:], addresses[:first])
	}
	failure := errors.New("no scheduler is known")
	for _, address := range addresses {
		// A context of its own, since Connect would take a handler's for this call's.
		callCtx, cancel := context.WithTimeout(context.Background(), patience)
		stop := context.AfterFunc(ctx, cancel)
		reply, err := method(keyringpb.NewKeysClient(c.http, "https://"+address, connect.WithReadMaxBytes(maxBytes)), callCtx, req)
		stop()
		cancel()
		switch rpc, _ := errors.AsType[*connect.Error](err); {
		case err == nil:
			c.last.Store(&address)
			return reply, nil
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case connect.IsWireError(err):
			failure = refusal{rpc.Message()}
		case !errors.As(failure, new(refusal)):
			failure = errSilent
		}
	}
	return nil, failure
}

// errSilent names no address, since a sandbox may be shown it.
var errSilent = errors.New("no scheduler answers; try again")

// A refusal says more than another scheduler's silence.
type refusal struct{ reason string }

func (r refusal) Error() string { return fmt.Sprintf("the scheduler says: %s", r.reason) }
