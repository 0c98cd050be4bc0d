package conventions

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// The roles run on different hosts, and are upgraded at different times. All
// that they share has to be in proto or region, where it is versioned.
func TestRolesMeetOnlyThroughProtoAndRegion(t *testing.T) {
	const module = "skerry.dev/skerry/"
	allowed := map[string][]string{
		"proto":     {},
		"geo":       {},
		"region":    {"proto", "geo"},
		"gateway":   {"proto", "region", "geo"},
		"scheduler": {"proto", "region", "geo"},
		"node":      {"proto", "region"},
		"sdk":       {"proto", "region"},
		"tools":     {"proto", "region", "geo", "gateway", "scheduler", "node", "sdk"},
	}
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"...").Output()
	if err != nil || !strings.Contains(string(listing), module+"gateway ") {
		t.Fatalf("go list: %v", err)
	}
	folder := func(path string) string { return strings.Split(strings.TrimPrefix(path, module), "/")[0] }
	for line := range strings.Lines(string(listing)) {
		paths := strings.Fields(line)
		from := folder(paths[0])
		for _, path := range paths[1:] {
			if to := folder(path); strings.HasPrefix(path, module) && to != from && !slices.Contains(allowed[from], to) {
				t.Errorf("%s imports %s", paths[0], path)
			}
		}
	}
}
