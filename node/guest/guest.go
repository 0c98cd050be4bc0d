// Package guest is the daemon inside a sandbox. It puts the services of its
// subpackages behind one handler, and lets the node control them.
package guest

import (
	"context"
	"math"
	"net/http"
	"net/netip"
	"os/exec"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/node/guest/account"
	"skerry.dev/skerry/node/guest/batch"
	"skerry.dev/skerry/node/guest/changes"
	"skerry.dev/skerry/node/guest/command"
	"skerry.dev/skerry/node/guest/edits"
	"skerry.dev/skerry/node/guest/files"
	"skerry.dev/skerry/node/guest/interp"
	"skerry.dev/skerry/node/guest/spawn"
	"skerry.dev/skerry/node/guest/steps"
	"skerry.dev/skerry/node/guest/tokens"
	"skerry.dev/skerry/node/guest/usage"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/buildpb"
	"skerry.dev/skerry/proto/e2b/processpb"
	"skerry.dev/skerry/proto/guestpb"
)

// maxMessageSize bounds one RPC message. Files and long inputs are streamed.
const maxMessageSize = 16 << 20

var rpcOptions = connect.WithHandlerOptions(
	connect.WithReadMaxBytes(maxMessageSize),
	// A compressor takes more memory than the rest of the daemon.
	connect.WithCompressMinBytes(math.MaxInt),
)

// Config is what the daemon needs of the machine that it runs on.
type Config struct {
	Accounts *account.Database
	Spawner  *spawn.Spawner
	Kernel   Kernel
	Changes  *changes.Tracker
	Edits    *edits.Tracker
	Layers   *steps.Layers
	// StartServices starts what the image has enabled, and waits for that. It may be repeated.
	StartServices func(context.Context)
}

// Kernel is what snapshots need of a guest's kernel. One that leaves a matter to
// the host may do nothing.
type Kernel interface {
	SetClock(now time.Time) error
	Reseed(seed []byte) error
	SetAddress(netip.Prefix) error
	// ResetConnections ends those to the outside, which a copy cannot use.
	ResetConnections()
	// Trust installs the node's resolver, and more root certificates.
	Trust(roots []byte) error
	// FreezeDisk writes out what is cached and blocks writers, or lets them go on.
	FreezeDisk(freeze bool) error
}

// NewHandler returns all of the daemon's routes. It trusts its callers: the
// node checks tokens, and keeps clients away from the Control service.
func NewHandler(config Config) (http.Handler, error) {
	interpreter := newInterpreter(config)
	commands := command.NewService(config.Spawner, config.Accounts)

	mux := clientRoutes(commands, config.Accounts)
	for _, pattern := range []string{"/execute", "/contexts", "/contexts/", "/tools/"} {
		mux.Handle(pattern, interpreter)
	}
	mux.Handle("GET "+guestpb.DiffPath, config.Changes)
	mux.HandleFunc("GET "+guestpb.UsagePath, usage.Serve)
	mux.HandleFunc("GET "+guestpb.TunnelPath, serveTunnel)
	mux.HandleFunc("GET "+api.TCPPath, serveTCP)
	mux.Handle("POST "+buildpb.ActionPath, steps.Service{Accounts: config.Accounts, Spawner: config.Spawner})
	mux.Handle("POST "+guestpb.BatchPath, batch.Service{Spawner: config.Spawner})
	mux.Handle("POST "+buildpb.LayerPath, config.Layers)
	keeper := &tokens.Keeper{Dir: guestpb.TokensDir, Node: guestpb.TokensAddress.String()}
	control := &control{config: config, commands: commands, interpreter: interpreter, tokens: keeper}
	mux.Handle(guestpb.NewControlHandler(control, rpcOptions))
	mux.Handle(guestpb.NewRecordingHandler(&recording{edits: config.Edits, commands: commands}, rpcOptions))
	return control.identify(mux), nil
}

// clientRoutes are those that E2B's clients expect of its daemon.
func clientRoutes(commands *command.Service, accounts *account.Database) *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle(processpb.NewProcessHandler(commands, rpcOptions))
	files.Routes(mux, accounts, rpcOptions)
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusNoContent)
	})
	return mux
}

const nobody = 65534

func newInterpreter(config Config) *interp.Service {
	user, err := config.Accounts.Lookup("")
	if err != nil { // an image that a Dockerfile is still building may have no users
		user = account.User{Name: "nobody", Home: "/", UID: nobody, GID: nobody}
	}
	return interp.New(interp.Config{
		Start: func(cmd *exec.Cmd) (interp.Process, error) {
			process, err := config.Spawner.Start(cmd)
			if err != nil {
				return nil, err
			}
			return process, nil
		},
		User: interp.User{Name: user.Name, Home: user.Home, UID: user.UID, GID: user.GID, Groups: user.Groups},
		Env:  user.Environ(),
	})
}
