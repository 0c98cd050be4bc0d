package bench

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
)

//go:embed workerd.capnp workerd.js
var workerdFiles embed.FS

// A workerd is Cloudflare's runtime on loopback, with a worker that makes an isolate for each name.
type workerd struct {
	pid    int
	url    string
	client *http.Client
}

// withWorkerd runs the program for as long as fn takes.
func withWorkerd(ctx context.Context, program string, fn func(workerd) error) error {
	dir, err := os.MkdirTemp("", "skerry-workerd-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := os.CopyFS(dir, workerdFiles); err != nil {
		return err
	}
	var stderr strings.Builder
	// It tells its port on the control descriptor.
	cmd := exec.CommandContext(ctx, program, "serve", "--experimental", "--control-fd=1", dir+"/workerd.capnp")
	cmd.Env, cmd.Stderr = []string{}, &stderr
	control, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	var listening struct{ Port int }
	if err = json.NewDecoder(control).Decode(&listening); err == nil {
		client := &http.Client{Transport: &http.Transport{}}
		defer client.CloseIdleConnections()
		err = fn(workerd{pid: cmd.Process.Pid, url: fmt.Sprintf("http://127.0.0.1:%d/", listening.Port), client: client})
	}
	_ = cmd.Process.Kill() // it may have ended
	_ = cmd.Wait()         // which reports the kill
	if err != nil {
		return fmt.Errorf("%w; workerd printed %.2000q", err, stderr.String())
	}
	return nil
}

// expect checks an expression's value in the named isolate. With no name, the code is only sent back.
func (w workerd) expect(ctx context.Context, isolate, code, want string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, w.url+isolate, strings.NewReader(code))
	if err != nil {
		return err
	}
	resp, err := w.client.Do(req)
	if err != nil {
		return err
	}
	value, err := io.ReadAll(resp.Body)
	if err == nil && string(value) != want {
		err = fmt.Errorf("workerd gave %.200q, and not %q", value, want)
	}
	return errors.Join(err, resp.Body.Close())
}
