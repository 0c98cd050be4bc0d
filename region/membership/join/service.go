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
	// forwardedHeader marks a request that another scheduler has forwarded. It goes no further.
	forwardedHeader = "Skerry-Passed-On"
	// Anybody can connect without a certificate, so connections are limited in number and in time.
	maxConns    = 256
	readTimeout = 5 * time.Second
)

// A Voter answers for the federation. If it cannot, it returns the code UNAVAILABLE.
type Voter interface {
	Join(context.Context, *joinpb.JoinRequest) (*joinpb.JoinResponse, error)
	Certify(context.Context, *joinpb.RenewRequest) (*joinpb.RenewResponse, error)
}

// A Service is a scheduler's join service, which is called Door on the wire. It forwards what it
// cannot answer to the federation's voters, so a node needs to reach only its own region.
type Service struct {
	listener  net.Listener
	address   string
	creds     *identity.Credentials
	voter     Voter
	directory func() *directorypb.Directory
}

// Listen registers the service's protocol with a mux that is not serving yet. address is the
// scheduler's own.
func Listen(
	mux *portmux.Mux, address string, creds *identity.Credentials,
	voter Voter, directory func() *directorypb.Directory,
) *Service {
	return &Service{
		listener:  mux.Listen(protocol, creds.OpenTLS()),
		address:   address,
		creds:     creds,
		voter:     voter,
		directory: directory,
	}
}

// Run serves until ctx ends.
func (s *Service) Run(ctx context.Context) {
	_, handler := joinpb.NewDoorHandler(s, connect.WithReadMaxBytes(maxBytes))
	server := &http.Server{
		Handler:        handler,
		ReadTimeout:    readTimeout,
		WriteTimeout:   requestTimeout,
		MaxHeaderBytes: 8 << 10,
		BaseContext:    func(net.Listener) context.Context { return ctx },
	}
	server.SetKeepAlivesEnabled(false)
	defer context.AfterFunc(ctx, func() { server.Close() })()
	// The limit also hides TLS from net/http, which would hang up on a protocol that it does not know.
	_ = server.Serve(netutil.LimitListener(s.listener, maxConns)) // it fails only once it is closed
}

// Join implements joinpb.DoorHandler.
func (s *Service) Join(ctx context.Context, req *joinpb.JoinRequest) (*joinpb.JoinResponse, error) {
	reply, err := s.voter.Join(ctx, req)
	if !shouldForward(ctx, err) {
		return reply, err
	}
	schedulers := s.creds.TLS(identity.ID{Role: identity.Scheduler})
	return forward(ctx, schedulers, s.otherVoters(), req, joinpb.DoorClient.Join)
}

// Renew implements joinpb.DoorHandler.
func (s *Service) Renew(ctx context.Context, req *joinpb.RenewRequest) (*joinpb.RenewResponse, error) {
	reply, err := s.voter.Certify(ctx, req)
	if !shouldForward(ctx, err) {
		return reply, err
	}
	return forward(ctx, s.creds.RenewalTLS(), s.otherVoters(), req, joinpb.DoorClient.Renew)
}

// shouldForward reports whether a request that the local voter has answered with err goes on to the others.
func shouldForward(ctx context.Context, err error) bool {
	if connect.CodeOf(err) != connect.CodeUnavailable {
		return false
	}
	call, _ := connect.CallInfoForHandlerContext(ctx)
	return call.RequestHeader().Get(forwardedHeader) == ""
}

func (s *Service) otherVoters() (addresses []string) {
	for _, voter := range s.directory().Voters {
		if voter.Name != s.creds.Name {
			addresses = append(addresses, voter.Address)
		}
	}
	return addresses
}

func forward[Req, Reply any](
	ctx context.Context, config *tls.Config, voters []string, req *Req,
	method func(joinpb.DoorClient, context.Context, *Req) (*Reply, error),
) (*Reply, error) {
	// The call needs a context of its own, or Connect would mistake the handler's headers for the call's.
	callCtx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	reply, err := askAny(callCtx, config, voters, http.Header{forwardedHeader: {"1"}}, req, method)
	if errors.Is(err, errNoAnswer) {
		return nil, connect.NewError(connect.CodeUnavailable, errors.New("the federation does not answer it"))
	}
	if err != nil {
		return nil, connect.NewError(connect.CodeOf(err), cause(err))
	}
	return reply, nil
}

// Check implements joinpb.DoorHandler.
func (s *Service) Check(_ context.Context, req *joinpb.CheckRequest) (*joinpb.CheckResponse, error) {
	id, err := s.creds.Identify(req.Certificate)
	if err != nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	if s.creds.Lockout.Has(id) {
		return nil, connect.NewError(connect.CodePermissionDenied, ErrRemoved)
	}
	seeds := s.directory().SeedsFor(string(id.Role), id.Region)
	for _, seed := range seeds {
		// Just after a move the directory has the old address, which may be the caller's only one.
		if seed.Name == s.creds.Name {
			seed.Address = s.address
		}
	}
	return &joinpb.CheckResponse{Seeds: seeds}, nil
}
