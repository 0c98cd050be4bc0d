package dev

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

// controlSocket is where a running world takes orders. Only its owner can connect.
const controlSocket = "control.sock"

// atSocket calls fn with a name for dir's socket that fits the 108 bytes allowed.
func atSocket(dir string, fn func(path string) error) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	return fn(fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), controlSocket))
}

func (w *world) serveControl() (*http.Server, error) {
	var listener *net.UnixListener
	err := atSocket(w.cfg.Dir, func(path string) (err error) {
		_ = os.Remove(path) // an earlier world's; if this mattered, listening fails
		if listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: path}); err != nil {
			return err
		}
		listener.SetUnlinkOnClose(false) // by then the path means something else
		return os.Chmod(path, 0o600)
	})
	if err != nil {
		return nil, err
	}
	routes := http.NewServeMux()
	handle := func(path string, do func(context.Context, url.Values) error) {
		routes.HandleFunc("POST "+path, func(out http.ResponseWriter, r *http.Request) {
			if err := do(r.Context(), r.URL.Query()); err != nil {
				http.Error(out, err.Error(), http.StatusConflict)
			}
		})
	}
	handle("/restart", func(ctx context.Context, q url.Values) error { return w.restart(ctx, q["name"]) })
	handle("/kill", w.limited(func(q url.Values) error { return w.kill(q["name"]) }))
	handle("/cut", w.limited(func(q url.Values) error { return w.network.cut(q.Get("region"), Cut(q.Get("cut"))) }))
	handle("/heal", func(ctx context.Context, _ url.Values) error { return w.heal(ctx) })
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second}
	go server.Serve(listener) //nolint:errcheck // ends when the server is closed
	return server, nil
}

// Restart restarts processes, dead or alive, of the world that runs in dir.
func Restart(ctx context.Context, dir string, names []string) error {
	return order(ctx, dir, "/restart", url.Values{"name": names})
}

// Kill kills processes, until Heal or for as long as limit.
func Kill(ctx context.Context, dir string, names []string, limit time.Duration) error {
	return order(ctx, dir, "/kill", url.Values{"name": names, "limit": {limit.String()}})
}

// Partition drops a region's packets, until Heal or for as long as limit.
func Partition(ctx context.Context, dir, region string, cut Cut, limit time.Duration) error {
	return order(ctx, dir, "/cut", url.Values{"region": {region}, "cut": {string(cut)}, "limit": {limit.String()}})
}

// Heal undoes every Kill and Partition.
func Heal(ctx context.Context, dir string) error { return order(ctx, dir, "/heal", nil) }

// Runs reports whether this user can give orders to a world in dir.
func Runs(dir string) bool {
	return atSocket(dir, func(path string) error { return unix.Access(path, unix.W_OK) }) == nil
}

func order(ctx context.Context, dir, path string, query url.Values) error {
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (conn net.Conn, err error) {
		err = atSocket(dir, func(path string) error {
			conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("no `skerry dev` of this user is running in %s: %w", dir, err)
		}
		return conn, nil
	}}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://dev"+path+"?"+query.Encode(), nil)
	if err != nil {
		return err
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusOK {
		return nil
	}
	text, _ := io.ReadAll(io.LimitReader(resp.Body, 64<<10))
	return errors.New(strings.TrimSpace(string(text)))
}
