package conventions

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// A toolsRule limits what the packages under some folders import. Tests are exempt. A path
// stands for all below it too, and one of this repository is written without the module's name.
type toolsRule struct {
	from []string
	// A rule has one of these two. The standard library is always allowed.
	never, only []string
	why         string
}

var toolsRules = []toolsRule{
	{
		from:  []string{"tools/skerry", "tools/cli", "tools/server", "tools/ops", "sdk"},
		never: []string{"tools/test"},
		why:   "shipped code must not bring test rigs into the binary",
	},
	{
		from:  []string{"tools/cli"},
		never: []string{"gateway", "scheduler", "node", "region", "proto/stored", "tools/server", "tools/ops"},
		why:   "client commands reach a deployment only through its API, and have to compile for Windows and macOS",
	},
	{
		from: []string{"tools/skerry"},
		only: []string{
			"tools/cli", "tools/server/servercmd", "tools/server/hostconfig", "tools/ops/opscmd",
			"proto/release", "github.com/spf13/cobra",
		},
		why: "main only puts the commands together",
	},
	{
		from:  []string{"tools/cli", "tools/server", "tools/ops"},
		never: []string{"tools/cli/usercmd", "tools/cli/admincmd", "tools/server/servercmd", "tools/ops/opscmd"},
		why:   "only main imports commands; what two of them share belongs in a package of its own",
	},
	{
		from: []string{"sdk/go", "proto/api", "proto/e2b"},
		only: []string{"proto/api", "proto/e2b", "connectrpc.com/connect", "google.golang.org/protobuf"},
		why:  "whatever the Go client imports ends up in its users' programs",
	},
}

func toolsIsUnder(path string, folders []string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(path+"/", folder+"/") })
}

func (r toolsRule) forbids(path string) bool {
	if r.only != nil {
		return !toolsIsUnder(path, r.only)
	}
	return toolsIsUnder(path, r.never)
}

// toolsImports returns what each package imports from outside the standard library.
func toolsImports(t *testing.T) map[string][]string {
	const module = "skerry.dev/skerry/"
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"...").Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	imports := map[string][]string{}
	for line := range strings.Lines(string(listing)) {
		paths := strings.Fields(line)
		from := strings.TrimPrefix(paths[0], module)
		for _, path := range paths[1:] {
			if host, _, _ := strings.Cut(path, "/"); strings.Contains(host, ".") {
				imports[from] = append(imports[from], strings.TrimPrefix(path, module))
			}
		}
	}
	return imports
}

func TestToolsAndSDKImports(t *testing.T) {
	imports := toolsImports(t)
	for _, rule := range toolsRules {
		checked := 0
		for from, paths := range imports {
			if !toolsIsUnder(from, rule.from) {
				continue
			}
			checked++
			for _, path := range paths {
				if rule.forbids(path) {
					t.Errorf("%s imports %s: %s", from, path, rule.why)
				}
			}
		}
		if checked == 0 {
			t.Errorf("no package is under %q", rule.from)
		}
	}
}
