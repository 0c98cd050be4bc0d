package roles

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"testing"
	"time"

	"skerry.dev/skerry/gateway/front"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/region/membership/identity/identitytest"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/server/launch"
	"skerry.dev/skerry/tools/server/runtimes"
	"skerry.dev/skerry/tools/test/need"
)

// This puts all three roles, with real sandboxes, under the race detector.
func TestConcurrentClients(t *testing.T) {
	need.Root(t)
	t.Setenv("SKERRY_LIB", "../../../lib/skerry")
	s := Server{
		Dir:      t.TempDir(),
		Gateway:  Gateway{Listen: "127.0.0.1:0"},
		Internal: identitytest.Address(t).String(),
		Region:   "local",
		Pool:     new(uint32(2)),
	}
	s.Node.Runtime = runtimes.Defaults()
	s.Gateway.Limits = front.DefaultLimits
	ctx, stop := context.WithTimeout(t.Context(), 5*time.Minute)
	var server sync.WaitGroup
	server.Go(func() {
		defer stop()
		runErr := s.Run(ctx, io.Discard)
		purgeErr := instance.Purge(context.Background(), filepath.Join(s.Dir, "node"))
		if err := errors.Join(runErr, purgeErr); err != nil {
			t.Error(err)
		}
	})
	defer server.Wait()
	defer stop()

	var env []string
	for ; env == nil; time.Sleep(50 * time.Millisecond) {
		if ctx.Err() != nil {
			t.Fatal("the server did not get ready")
		}
		text, _ := os.ReadFile(launch.EnvFile(s.Dir))
		env = regexp.MustCompile(`(?s)E2B_API_URL=(\S+).*E2B_API_KEY=(\S+)`).FindStringSubmatch(string(text))
	}
	client := skerry.New(env[1], env[2])
	defer client.Close()

	var users sync.WaitGroup
	for range 4 {
		users.Go(func() {
			for range 4 {
				sandbox, err := client.Create(ctx, skerry.CreateOptions{Template: api.TemplateInterpreter})
				if err != nil {
					t.Error(err)
					return
				}
				result, runErr := sandbox.RunCode(ctx, "import os; os.environ['E2B_SANDBOX_ID']")
				_, listErr := client.List(ctx)
				err = errors.Join(runErr, listErr, sandbox.SetTimeout(ctx, time.Minute), sandbox.Kill(ctx))
				if err != nil || result.Value != sandbox.SandboxID {
					t.Errorf("%s gave %+v, %v", sandbox.SandboxID, result, err)
				}
			}
		})
	}
	users.Wait()
}
