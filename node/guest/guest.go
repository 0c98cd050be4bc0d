// Package guest is the daemon inside a sandbox. It puts the services of its
// subpackages behind one handler, and lets the node control them.
package guest

import (
	"math"
	"net/http"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/node/guest/account"
	"skerry.dev/skerry/node/guest/spawn"
	"skerry.dev/skerry/proto/guestpb"
)

// maxMessageSize bounds one RPC message. Files and long inputs are streamed.
const maxMessageSize = 16 << 20

// Config is what the daemon needs of the machine that it runs on.
type Config struct {
	Accounts *account.Database
	Spawner  *spawn.Spawner
	Kernel   Kernel
}

// Kernel is the state that a restored snapshot must not keep. A kernel that
// takes it from the host may do nothing.
type Kernel interface {
	SetClock(now time.Time) error
	Reseed(seed []byte) error
}

// NewHandler returns all of the daemon's routes. It trusts its callers: the
// node checks tokens, and keeps clients away from the Control service.
func NewHandler(config Config) (http.Handler, error) {
	options := connect.WithHandlerOptions(
		connect.WithReadMaxBytes(maxMessageSize),
		// A compressor takes more memory than the rest of the daemon.
		connect.WithCompressMinBytes(math.MaxInt),
	)
	mux := http.NewServeMux()
	mux.Handle(guestpb.NewControlHandler(&control{kernel: config.Kernel}, options))
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusNoContent)
	})
	return mux, nil
}
