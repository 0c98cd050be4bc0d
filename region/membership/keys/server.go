package keys

import (
	"context"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"runtime"
	"slices"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sync/semaphore"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/keyringpb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/transport/portmux"
)

const (
	// watchWait is how long a Watch with no news waits. It is also how long a node may
	// go on waiting for a scheduler that has been cut off.
	watchWait   = 5 * time.Second
	idleTimeout = 2 * time.Minute
	// signTimeout is for a call to a scheduler of another region.
	signTimeout = 1500 * time.Millisecond
)

// A Directory is the scheduler's copy of what the federation holds.
type Directory interface {
	Current() *directorypb.Directory
	Apply(context.Context, *directorypb.Change) error
}

// A Server is a scheduler's side of the service. It implements keyringpb.KeysHandler.
type Server struct {
	listener  net.Listener
	creds     *identity.Credentials
	directory Directory
	sandbox   func(id string) *schedulerpb.Sandbox
	others    *caller
	// signing leaves CPUs to Raft, however many tokens are asked for.
	signing *semaphore.Weighted
}

// Listen registers the service's protocol with a mux that is not serving yet. sandbox looks up
// the region's record, and returns nil for an unknown ID.
func Listen(
	mux *portmux.Mux, creds *identity.Credentials, directory Directory, sandbox func(id string) *schedulerpb.Sandbox,
) *Server {
	nodes := identity.ID{Role: identity.Node, Region: creds.Region}
	schedulers := identity.ID{Role: identity.Scheduler}
	return &Server{
		listener:  mux.Listen(protocol, creds.TLS(nodes, schedulers)),
		creds:     creds,
		directory: directory,
		sandbox:   sandbox,
		others:    newCaller(creds, schedulers),
		signing:   semaphore.NewWeighted(int64(max(1, runtime.NumCPU()/2))),
	}
}

// Run serves until ctx ends.
func (s *Server) Run(ctx context.Context) {
	defer s.others.http.CloseIdleConnections()
	path, handler := keyringpb.NewKeysHandler(s, connect.WithReadMaxBytes(maxBytes))
	routes := http.NewServeMux()
	routes.Handle(path, identity.Allow(handler, identity.Node))
	routes.Handle(keyringpb.KeysSignProcedure, identity.Allow(handler, identity.Scheduler))
	server := s.creds.Server(routes)
	server.BaseContext = func(net.Listener) context.Context { return ctx }
	defer context.AfterFunc(ctx, func() { server.Close() })()
	_ = server.Serve(listener{s.listener, s.creds}) // it fails only once it is closed
}

// A listener hides the type of its connections from net/http, which would hang up on
// a TLS protocol that it does not know.
type listener struct {
	net.Listener
	creds *identity.Credentials
}

func (l listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	secured := conn.(*tls.Conn) // as all of a mux's are
	l.creds.Lockout.Track(secured)
	return struct{ *tls.Conn }{secured}, nil
}

// Watch implements keyringpb.KeysHandler.
func (s *Server) Watch(ctx context.Context, req *keyringpb.WatchRequest) (*keyringpb.WatchResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, watchWait)
	defer cancel()
	for {
		changed := s.creds.Keys.Changed()
		view := s.creds.Keys.Keyring()
		// Its removal and the new keys may have come together, and its connection not be cut yet.
		if s.creds.Lockout.Has(identity.Caller(ctx)) {
			return nil, deny("this node has been removed")
		}
		if view.GetVersion() > req.Version {
			return &keyringpb.WatchResponse{Keyring: identity.NodeViewOf(view)}, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return &keyringpb.WatchResponse{}, nil
		}
	}
}

func deny(format string, args ...any) error {
	return connect.NewError(connect.CodePermissionDenied, fmt.Errorf(format, args...))
}

// Mint implements keyringpb.KeysHandler.
func (s *Server) Mint(ctx context.Context, req *keyringpb.MintRequest) (*keyringpb.Token, error) {
	sandbox := s.sandbox(req.SandboxId)
	if sandbox == nil || sandbox.Paused() || sandbox.Node != identity.Caller(ctx).Name {
		return nil, deny("the sandbox does not run on this node")
	}
	workload := sandbox.Network.GetWorkload()
	audience, ok := workload.GetAudiences()[req.Name]
	if !ok {
		return nil, deny("the sandbox was not created with the iam token %.80q", req.Name)
	}
	claims := &keyringpb.Claims{
		Issuer:     workload.Issuer,
		Audience:   audience,
		Tenant:     sandbox.Tenant,
		SandboxId:  sandbox.Id,
		TemplateId: sandbox.TemplateId,
	}
	if s.creds.Keys.SigningKey() != nil {
		return s.sign(ctx, claims, s.creds.Region)
	}
	token, err := ask(ctx, s.others, s.signers(), signTimeout, claims, keyringpb.KeysClient.Sign)
	if err != nil {
		err = fmt.Errorf("this region has no signing key, and asks the shared ones: %w", err)
		return nil, connect.NewError(connect.CodeUnavailable, err)
	}
	return token, nil
}

// signers returns the addresses of the shared regions' schedulers, with the regions in turn.
func (s *Server) signers() (addresses []string) {
	regions := s.directory.Current().Regions
	for i, more := 0, true; more; i++ {
		more = false
		for _, name := range slices.Sorted(maps.Keys(regions)) {
			if region := regions[name]; !region.IsReserved() && i < len(region.Schedulers) {
				addresses = append(addresses, region.Schedulers[i].Address)
				more = true
			}
		}
	}
	return addresses
}

// Sign implements keyringpb.KeysHandler.
func (s *Server) Sign(ctx context.Context, claims *keyringpb.Claims) (*keyringpb.Token, error) {
	d := s.directory.Current()
	name := identity.Caller(ctx).Region
	if region := d.Regions[name]; region == nil || d.Tenants[claims.Tenant] == nil || !region.MayHold(claims.Tenant) {
		return nil, deny("region %s does not serve that tenant", name)
	}
	// It goes into the subject, which must not be made to look like another tenant's.
	if !ids.IsSandbox(claims.SandboxId) {
		return nil, deny("that is no sandbox's ID")
	}
	return s.sign(ctx, claims, name)
}

func (s *Server) sign(ctx context.Context, claims *keyringpb.Claims, region string) (*keyringpb.Token, error) {
	if err := s.signing.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.signing.Release(1)
	token, err := sign(s.creds, claims, region)
	if err != nil {
		return nil, connect.NewError(connect.CodeUnavailable, err)
	}
	return &keyringpb.Token{Jwt: token}, nil
}

// HandOver implements keyringpb.KeysHandler. It succeeds only once the federation has the keys,
// so that every scheduler gets them, and every backup.
func (s *Server) HandOver(ctx context.Context, keys *keyringpb.OriginalKeys) (*keyringpb.HandOverResponse, error) {
	deposited := func() []byte { return s.directory.Current().Keyring.OrOriginal().Generations[0].SealKey }
	if len(deposited()) == 0 {
		offer := &directorypb.Change{Kind: &directorypb.Change_OfferKeys{OfferKeys: keys}}
		if err := s.directory.Apply(ctx, offer); err != nil {
			return nil, connect.NewError(connect.CodeUnavailable, err)
		}
	}
	if len(keys.SealKey) == 0 || subtle.ConstantTimeCompare(deposited(), keys.SealKey) != 1 {
		return nil, connect.NewError(connect.CodeFailedPrecondition, errors.New("the federation has other keys"))
	}
	return &keyringpb.HandOverResponse{}, nil
}
