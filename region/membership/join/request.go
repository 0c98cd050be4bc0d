package join

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/region/transport/portmux"
)

const (
	protocol = "skerry-door/1"
	maxBytes = 256 << 10
	// dialTimeout is short, so that a silent scheduler is soon skipped.
	dialTimeout = 2 * time.Second
	// requestTimeout gives a scheduler the time to forward the request to each voter.
	requestTimeout = 20 * time.Second
)

// errNoAnswer is joined with each scheduler's failure. Trying again may help.
var errNoAnswer = errors.New("no scheduler could answer")

// askAny calls the join service of one scheduler after another, until one answers.
func askAny[Req, Reply any](
	ctx context.Context, config *tls.Config, addresses []string, header http.Header, req *Req,
	method func(joinpb.DoorClient, context.Context, *Req) (*Reply, error),
) (*Reply, error) {
	client := &http.Client{Timeout: requestTimeout, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialTLSContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, dialTimeout)
			defer cancel()
			return portmux.Dial(ctx, address, protocol, config)
		},
	}}
	errs := []error{errNoAnswer}
	for _, address := range addresses {
		ctx, call := connect.NewClientContext(ctx)
		for name := range header {
			call.RequestHeader().Set(name, header.Get(name))
		}
		service := joinpb.NewDoorClient(client, "https://"+address, connect.WithReadMaxBytes(maxBytes))
		reply, err := method(service, ctx, req)
		isRefusal := connect.IsWireError(err) && connect.CodeOf(err) != connect.CodeUnavailable
		if err == nil || isRefusal {
			return reply, err
		}
		errs = append(errs, fmt.Errorf("%s: %w", address, cause(err)))
	}
	return nil, errors.Join(errs...)
}

// cause leaves out an error's RPC code.
func cause(err error) error {
	if rpc, ok := err.(*connect.Error); ok && rpc.Unwrap() != nil { //nolint:errorlint // only the outermost
		return rpc.Unwrap()
	}
	return err
}
