package opscmd

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/creack/pty"
)

func TestSetupDownloadsOnlyWhatIsAccepted(t *testing.T) {
	t.Setenv("SKERRY_LIB", t.TempDir())
	t.Setenv("SKERRY_ASSETS", t.TempDir())
	var fetched atomic.Bool
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fetched.Store(true)
		http.NotFound(w, r)
	}))
	defer mirror.Close()

	for _, c := range []struct {
		flag, typed    string // with nothing typed, there is no terminal
		asked, fetched bool
	}{
		{},
		{flag: "--yes", fetched: true},
		{flag: "--download-geoip", typed: "n\n", fetched: true},
		{flag: "--download-geoip=false", typed: "y\n"},
		{flag: "--json", typed: "y\n"},
		{typed: "\n", asked: true, fetched: true},
		{typed: "what?\n No \n", asked: true},
		{typed: "\x04", asked: true},
	} {
		var output strings.Builder
		cmd := setupCommand()
		cmd.SetArgs(append([]string{"--images=false", "--geoip-mirror", mirror.URL, "--firecracker-mirror", mirror.URL},
			strings.Fields(c.flag)...))
		cmd.SetIn(strings.NewReader("y\n"))
		cmd.SetOut(&output)
		cmd.SetErr(&output)
		if c.typed != "" {
			keyboard, terminal, err := pty.Open()
			if err != nil {
				t.Fatal(err)
			}
			defer keyboard.Close()
			defer terminal.Close()
			_, _ = keyboard.WriteString(c.typed)
			cmd.SetIn(terminal)
		}
		fetched.Store(false)
		err := cmd.ExecuteContext(t.Context())
		asked := strings.Contains(output.String(), "[Y/n]")
		if asked != c.asked || fetched.Load() != c.fetched || (err != nil) != c.fetched {
			t.Errorf("%+v: fetched %t, error %v, output %q", c, fetched.Load(), err, &output)
		}
	}
}
