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
	routes.HandleFunc("POST /restart", func(out http.ResponseWriter, r *http.Request) {
		if err := w.restart(r.Context(), r.URL.Query()["name"]); err != nil {
			http.Error(out, err.Error(), http.StatusConflict)
		}
	})
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second}
	go server.Serve(listener) //nolint:errcheck // ends when the server is closed
	return server, nil
}

// Restart restarts processes, dead or alive, of the world that runs in dir.
func Restart(ctx context.Context, dir string, names []string) error {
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
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://dev/restart?"+url.Values{"name": names}.Encode(), nil)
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
