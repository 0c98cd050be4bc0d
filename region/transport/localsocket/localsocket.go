// Package localsocket lets a command make requests of a process on the same host, over a Unix
// socket in that process's directory. Only the process's own user can connect.
package localsocket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	socketName     = "control.sock"
	maxAnswerBytes = 64 << 10
	closeTimeout   = 2 * time.Second
)

// ErrNobody means that no process took the request.
var ErrNobody = errors.New("no process of this user listens there")

// A Handler handles one kind of request while the sender waits. The sender gets the error's text.
type Handler func(context.Context, url.Values) error

// atSocket calls fn with a name for dir's socket that fits the 108 bytes allowed.
func atSocket(dir string, fn func(path string) error) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	return fn(fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), socketName))
}

// Serve handles requests by their names until stop is called. The caller must have locked dir.
func Serve(dir string, handlers map[string]Handler) (stop func(), _ error) {
	var listener *net.UnixListener
	err := atSocket(dir, func(path string) (err error) {
		_ = os.Remove(path) // an earlier process's; if this mattered, listening fails
		listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: path})
		if err != nil {
			return err
		}
		listener.SetUnlinkOnClose(false) // by then the path means something else
		return os.Chmod(path, 0o600)
	})
	if err != nil {
		return nil, err
	}
	routes := http.NewServeMux()
	for name, handle := range handlers {
		routes.HandleFunc("POST /"+name, func(w http.ResponseWriter, r *http.Request) {
			if err := handle(r.Context(), r.URL.Query()); err != nil {
				http.Error(w, err.Error(), http.StatusConflict)
			}
		})
	}
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second}
	go server.Serve(listener) //nolint:errcheck // ends when the server is closed
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		_ = server.Shutdown(ctx) // lets answers that are ready go out
		server.Close()
		_ = atSocket(dir, os.Remove)
	}, nil
}

// Exists reports whether dir has a socket that this user may send requests to.
func Exists(dir string) bool {
	return atSocket(dir, func(path string) error { return unix.Access(path, unix.W_OK) }) == nil
}

// Send returns once the process in dir has handled the request.
func Send(ctx context.Context, dir, name string, args url.Values) error {
	dial := func(ctx context.Context, _, _ string) (conn net.Conn, err error) {
		err = atSocket(dir, func(path string) error {
			conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("%s: %w: %w", dir, ErrNobody, err)
		}
		return conn, nil
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://local/"+name+"?"+args.Encode(), nil)
	if err != nil {
		return err
	}
	resp, err := (&http.Transport{DisableKeepAlives: true, DialContext: dial}).RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusOK {
		return nil
	}
	text, _ := io.ReadAll(io.LimitReader(resp.Body, maxAnswerBytes))
	return errors.New(strings.TrimSpace(string(text)))
}
