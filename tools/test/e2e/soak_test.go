//go:build e2e && soak

package e2e

import (
	"encoding/json"
	"flag"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"skerry.dev/skerry/tools/ops/drill"
)

var (
	soakFaults = flag.Int("faults", 200, "how many faults the soak has")
	soakSeed   = flag.Uint64("seed", 0, "the soak's seed; 0 picks one")
)

func TestSoak(t *testing.T) {
	seed := *soakSeed
	if seed == 0 {
		seed = rand.Uint64N(1e9)
	}
	for _, broken := range runSoak(t, seed, randomRounds(rand.New(rand.NewPCG(seed, 0)), *soakFaults)) {
		t.Error(broken)
	}
}

// The soak is worth something only if it fails for nodes that ignore their leases.
func TestSoakWithoutFencing(t *testing.T) {
	const fenced = "place.Durable {"
	dir := t.TempDir()
	original := filepath.Join(repo, "node", "sandboxes", "table.go")
	source, err := os.ReadFile(original)
	if err != nil || strings.Count(string(source), fenced) != 1 {
		t.Fatalf("%s does not have %q once: %v", original, fenced, err)
	}
	changed, overlay := filepath.Join(dir, "table.go"), filepath.Join(dir, "overlay.json")
	replacements, _ := json.Marshal(map[string]any{"Replace": map[string]string{original: changed}})
	for path, text := range map[string]string{
		changed: strings.Replace(string(source), fenced, "false {", 1),
		overlay: string(replacements),
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	defer func(real string) { program = real }(program)
	program = filepath.Join(dir, "skerry")
	t.Setenv("SKERRY_LIB", filepath.Join(repo, "lib", "skerry"))
	build := exec.Command("go", "build", "-overlay", overlay, "-o", program, "./tools/skerry")
	build.Dir = repo
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOPROXY=off")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	broken := strings.Join(runSoak(t, 1, leaseRounds), "\n")
	t.Logf("as it should, the soak has found:\n%.2000s", broken)
	if !strings.Contains(broken, "two copies") {
		t.Error("the witness did not see two copies")
	}
}

func TestSoakEveryDrill(t *testing.T) {
	w := startWorld(t, "--nodes=2")
	spare := w.addGateway()
	for _, name := range drill.Names {
		w.run(name, func(w world) { w.drill(name) })
		if name == drill.RollingRestart {
			continue
		}
		w.run(name+", live", func(w world) { w.drill(name, "--live", "--yes", "--limit=15s", "--spare-gateway", spare) })
	}
}
