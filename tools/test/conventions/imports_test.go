package conventions

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "skerry.dev/skerry/"

// A rule forbids some direct imports, in all but tests. Its lists are patterns with spaces between
// them, and without the module's name. A pattern that ends in "/..." also matches all below it.
type rule struct {
	from, exceptFrom string
	never, except    string
	why              string
}

// anything matches every package outside the standard library.
const anything = "..."

func matches(patterns, path string) bool {
	return slices.ContainsFunc(strings.Fields(patterns), func(pattern string) bool {
		folder, withAllBelow := strings.CutSuffix(pattern, "/...")
		return pattern == anything || path == folder || withAllBelow && strings.HasPrefix(path, folder+"/")
	})
}

func (r rule) appliesTo(path string) bool {
	return matches(r.from, path) && !matches(r.exceptFrom, path)
}

func (r rule) forbids(path string) bool { return matches(r.never, path) && !matches(r.except, path) }

// layers returns rules by which each of a folder's packages may import only those before it.
func layers(folder, names string) (rules []rule) {
	var later []string
	for _, name := range slices.Backward(strings.Fields(names)) {
		path := folder + "/" + name
		rules = append(rules, rule{
			from: path, never: strings.Join(later, " "),
			why: "these are layers, and a lower one reaches a higher one only through an interface",
		})
		later = append(later, path)
	}
	return rules
}

// listImports returns what each package imports from outside the standard library.
func listImports(t *testing.T) map[string][]string {
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"...").Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	imports := map[string][]string{}
	for line := range strings.Lines(string(listing)) {
		paths := strings.Fields(line)
		from := strings.TrimPrefix(paths[0], module)
		imports[from] = nil
		for _, path := range paths[1:] {
			if host, _, _ := strings.Cut(path, "/"); strings.Contains(host, ".") {
				imports[from] = append(imports[from], strings.TrimPrefix(path, module))
			}
		}
	}
	return imports
}

func TestImports(t *testing.T) {
	imports := listImports(t)
	for _, r := range slices.Concat(folderRules, regionRules, schedulerRules, gatewayRules, nodeRules, toolRules) {
		checked := 0
		for from, paths := range imports {
			if !r.appliesTo(from) {
				continue
			}
			checked++
			for _, path := range paths {
				if r.forbids(path) {
					t.Errorf("%s must not import %s: %s", from, path, r.why)
				}
			}
		}
		if checked == 0 {
			t.Errorf("no package matches %q, so its rule holds nothing", r.from)
		}
	}
}

func TestEverySchedulerPackageHasItsLayer(t *testing.T) {
	for path := range listImports(t) {
		name, ok := strings.CutPrefix(path, "scheduler/")
		if ok && !strings.HasSuffix(name, "test") && !slices.Contains(strings.Fields(schedulerLayers), name) {
			t.Errorf("add %s to schedulerLayers, and to the list in scheduler/doc.go", name)
		}
	}
}
