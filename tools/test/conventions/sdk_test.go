package conventions

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const sdkUserProgram = `package main

import (
	"fmt"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

func main() {
	skerry.New("http://127.0.0.1:1", "key").Close()
	fmt.Print(skerry.StatusOf(&api.Error{Code: 404}))
}
`

// sdkModules are all that a user of the Go client may find in their module graph.
var sdkModules = []string{
	"example.test/user", "go", "toolchain",
	"skerry.dev/skerry/sdk/go", "skerry.dev/skerry/proto/api", "skerry.dev/skerry/proto/e2b",
	"connectrpc.com/connect", "github.com/coder/websocket", "google.golang.org/protobuf",
	// Those two name these, and no program links them.
	"github.com/golang/protobuf", "github.com/google/go-cmp",
}

func TestTheGoClientBringsNoneOfTheServersModules(t *testing.T) {
	checkout, err := filepath.Abs("../../..")
	if err != nil {
		t.Fatal(err)
	}
	page, err := os.ReadFile(filepath.Join(checkout, "docs/go.md"))
	steps := regexp.MustCompile("(?s)```sh\n(.*?)```").FindSubmatch(page)
	if steps == nil {
		t.Fatalf("docs/go.md does not say how to use the client: %v", err)
	}
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "main.go"), []byte(sdkUserProgram), 0o600); err != nil {
		t.Fatal(err)
	}
	run := func(script string) string {
		t.Helper()
		var stderr strings.Builder
		cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
		cmd.Dir = dir
		cmd.Stderr = &stderr
		// The module cache has all that is needed, as long as every go.mod names the same versions.
		cmd.Env = append(os.Environ(), "SKERRY="+checkout, "GOPROXY=off", "GOSUMDB=off", "GOWORK=off")
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("%s: %v\n%s", script, err, &stderr)
		}
		return string(out)
	}

	run("go mod init example.test/user")
	run(string(steps[1]))
	if got := run("go run ."); got != "404" {
		t.Errorf("the program printed %q, want 404", got)
	}
	for _, versioned := range strings.Fields(run("go mod graph")) {
		if module, _, _ := strings.Cut(versioned, "@"); !slices.Contains(sdkModules, module) {
			t.Errorf("the Go client brings %s", versioned)
		}
	}
}
