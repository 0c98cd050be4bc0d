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
	// dialTimeout is short, so that a silent scheduler is soon skipped.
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
		MaxConnsPerHost:    maxCalls,
		IdleConnTimeout:    idleTimeout / 2,
		DisableCompression: true,
	}}}
}

// ask returns the first success. It goes on after a refusal, since one scheduler's record may
// be behind another's. The timeout is for each scheduler.
func ask[Req, Reply any](ctx context.Context, c *caller, addresses []string, timeout time.Duration, req *Req,
	method func(keyringpb.KeysClient, context.Context, *Req) (*Reply, error),
) (*Reply, error) {
	if last := c.last.Load(); last != nil {
		first := max(0, slices.Index(addresses, *last))
		addresses = slices.Concat(addresses[first:], addresses[:first])
	}
	failure := errors.New("no scheduler is known")
	for _, address := range addresses {
		// The call needs a context of its own, or Connect would mistake a handler's headers for the call's.
		callCtx, cancel := context.WithTimeout(context.Background(), timeout)
		stop := context.AfterFunc(ctx, cancel)
		client := keyringpb.NewKeysClient(c.http, "https://"+address, connect.WithReadMaxBytes(maxBytes))
		reply, err := method(client, callCtx, req)
		stop()
		cancel()
		switch {
		case err == nil:
			c.last.Store(&address)
			return reply, nil
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case connect.IsWireError(err):
			rpc, _ := errors.AsType[*connect.Error](err)
			failure = refusal{rpc.Message()}
		case !errors.As(failure, new(refusal)):
			failure = errSilent
		}
	}
	return nil, failure
}

// errSilent names no address, since a sandbox may be shown it.
var errSilent = errors.New("no scheduler answers; try again")

// A refusal is a scheduler's answer. It is reported in preference to another's silence.
type refusal struct{ reason string }

func (r refusal) Error() string { return fmt.Sprintf("the scheduler says: %s", r.reason) }
