package docker

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheImageDecides(t *testing.T) {
	const unit = "/lib/systemd/system/docker.service"
	for name, c := range map[string]struct {
		links map[string]string
		want  bool
	}{
		"no Docker":      {map[string]string{"multi-user.target.wants/ssh.service": unit}, false},
		"its service":    {map[string]string{"multi-user.target.wants/docker.service": unit}, true},
		"its socket":     {map[string]string{"sockets.target.wants/docker.socket": unit}, true},
		"only installed": {map[string]string{"docker.service": unit}, false},
		"masked":         {map[string]string{"a.target.wants/docker.socket": unit, "docker.service": os.DevNull}, false},
	} {
		root := t.TempDir()
		for link, target := range c.links {
			link = filepath.Join(root, "etc/systemd/system", link)
			check(t, os.MkdirAll(filepath.Dir(link), 0o755))
			check(t, os.Symlink(target, link))
		}
		if got := isEnabled(root); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestTheUsersSettingsAreRead(t *testing.T) {
	path := filepath.Join(t.TempDir(), "daemon.json")
	for text, want := range map[string]string{
		"":                                  defaultDataRoot,
		"{not JSON":                         defaultDataRoot,
		`{"debug": true}`:                   defaultDataRoot,
		"\ufeff{\r\n\"data-root\": \"/a\"}": "/a",
	} {
		check(t, os.WriteFile(path, []byte(text), 0o600))
		if got := readConfig(path); got.DataRoot != want || got.CgroupParent != nil {
			t.Errorf("%q gives %+v", text, got)
		}
	}
}

func TestTheCauseIsTheEndOfTheLog(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	for _, before := range []string{"", "starting\n", strings.Repeat("starting\n", maxCauseBytes)} {
		check(t, os.WriteFile(path, []byte(before+"the cause\n"), 0o600))
		if got := lastLine(path); got != "the cause" {
			t.Errorf("got %q", got)
		}
	}
}

func TestAClientIsToldOfAFailure(t *testing.T) {
	t.Chdir(t.TempDir()) // a socket's path has to be short
	const socket = "docker.sock"
	listening, done := make(chan struct{}), make(chan error)
	go func() { done <- explain(socket, errors.New("a bad setting"), func() { close(listening) }) }()
	<-listening
	if err := explain(socket, errors.New("another"), nil); err == nil {
		t.Error("it took a socket that was in use")
	}

	client := http.Client{Transport: &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) },
	}}
	resp, err := client.Get("http://docker/_ping")
	check(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	check(t, err)
	if resp.StatusCode != http.StatusServiceUnavailable || !strings.HasPrefix(string(body), `{"message":"a bad setting`) {
		t.Errorf("got %s: %s", resp.Status, body)
	}
	check(t, <-done)
}
