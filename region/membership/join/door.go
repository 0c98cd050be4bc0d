package join

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/net/netutil"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/transport/portmux"
)

const (
	// passedOn marks a request that another door has sent, and that goes no further.
	passedOn = "Skerry-Passed-On"
	// Anybody can connect, so they are few and brief.
	maxVisitors  = 256
	visitTimeout = 5 * time.Second
)

// A Voter answers for the federation, or says UNAVAILABLE.
type Voter interface {
	Join(context.Context, *joinpb.JoinRequest) (*joinpb.JoinResponse, error)
	Certify(context.Context, *joinpb.RenewRequest) (*joinpb.RenewResponse, error)
}

// A Door is a scheduler's joinpb.DoorHandler. A node needs to reach no scheduler but its region's.
type Door struct {
	listener  net.Listener
	address   string
	creds     *identity.Credentials
	voter     Voter
	directory func() *directorypb.Directory
}

// OpenDoor takes its protocol of a mux that is not serving yet.
func OpenDoor(mux *portmux.Mux, address string, creds *identity.Credentials, voter Voter, directory func() *directorypb.Directory) *Door {
	return &Door{mux.Listen(protocol, creds.OpenTLS()), address, creds, voter, directory}
}

// Run serves until ctx ends.
func (d *Door) Run(ctx context.Context) {
	_, handler := joinpb.NewDoorHandler(d, connect.WithReadMaxBytes(maxBytes))
	server := &http.Server{
		Handler: handler, ReadTimeout: visitTimeout, WriteTimeout: knockTimeout, MaxHeaderBytes: 8 << 10,
		BaseContext: func(net.Listener) context.Context { return ctx },
	}
	server.SetKeepAlivesEnabled(false)
	defer context.AfterFunc(ctx, func() { server.Close() })()
	// The limit also hides TLS from net/http, which would hang up on a protocol that it does not know.
	_ = server.Serve(netutil.LimitListener(d.listener, maxVisitors)) // it fails only once it is closed
}

// Join implements joinpb.DoorHandler.
func (d *Door) Join(ctx context.Context, req *joinpb.JoinRequest) (*joinpb.JoinResponse, error) {
	return answer(ctx, d, d.creds.TLS(identity.ID{Role: identity.Scheduler}), req, d.voter.Join, joinpb.DoorClient.Join)
}

// Renew implements joinpb.DoorHandler.
func (d *Door) Renew(ctx context.Context, req *joinpb.RenewRequest) (*joinpb.RenewResponse, error) {
	return answer(ctx, d, d.creds.RenewalTLS(), req, d.voter.Certify, joinpb.DoorClient.Renew)
}

func answer[Req, Reply any](ctx context.Context, d *Door, config *tls.Config, req *Req,
	own func(context.Context, *Req) (*Reply, error), others func(joinpb.DoorClient, context.Context, *Req) (*Reply, error),
) (*Reply, error) {
	reply, err := own(ctx, req)
	if call, _ := connect.CallInfoForHandlerContext(ctx); connect.CodeOf(err) != connect.CodeUnavailable || call.RequestHeader().Get(passedOn) != "" {
		return reply, err
	}
	var addresses []string
	for _, voter := range d.directory().Voters {
		if voter.Name != d.creds.Name {
			addresses = append(addresses, voter.Address)
		}
	}
	// A context of its own, since Connect would take the handler's for this call's.
	passing, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	reply, err = knock(passing, config, addresses, http.Header{passedOn: {"1"}}, req, others)
	if errors.Is(err, errNoAnswer) {
		return nil, connect.NewError(connect.CodeUnavailable, errors.New("the federation does not answer it"))
	}
	if err != nil {
		return nil, connect.NewError(connect.CodeOf(err), cause(err))
	}
	return reply, nil
}

// Check implements joinpb.DoorHandler.
func (d *Door) Check(_ context.Context, req *joinpb.CheckRequest) (*joinpb.CheckResponse, error) {
	id, err := d.creds.Identify(req.Certificate)
	if err != nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	if d.creds.IsLockedOut(id) {
		return nil, connect.NewError(connect.CodePermissionDenied, ErrRemoved)
	}
	seeds := d.directory().SeedsFor(string(id.Role), id.Region)
	for _, seed := range seeds {
		// Just after a move the directory has the old address, which may be the caller's only one.
		if seed.Name == d.creds.Name {
			seed.Address = d.address
		}
	}
	return &joinpb.CheckResponse{Seeds: seeds}, nil
}
