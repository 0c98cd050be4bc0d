package sim

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// mostMutantRuns is how many runs a bug may go unnoticed for. That is a full `make sim`.
const mostMutantRuns = fullRuns

var mutantsFlag = flag.Bool("mutants", false, "build each deliberate bug, and require the simulation to find it")

// A mutant is a deliberate bug in the real code.
type mutant struct {
	name string
	// In file, the text old becomes new.
	file, old, new string
	breaks         Promise
}

var mutants = []mutant{
	{
		name: "no fencing", file: "region/membership/lease/lease.go",
		old: "l == nil || l.now() < l.Until()", new: "true",
		breaks: OneCopyActs,
	},
	{
		name: "the federation waits too little", file: "region/consensus/federation/leases.go",
		old: "< lease.Wait", new: "< lease.Wait/2",
		breaks: OneCopyActs,
	},
	{
		name: "a change is not replicated", file: "scheduler/durable/protect.go",
		old: "err := p.Replicate(ctx, s.Id)", new: "var err error",
		breaks: ChangeIsKept,
	},
	{
		name: "a checkpoint is not taken", file: "scheduler/durable/protect.go",
		old: "err = p.checkpointer.take(ctx, s, asked)", new: "err = nil",
		breaks: SavedIsKept,
	},
	{
		name: "a failover is not told", file: "scheduler/durable/failover.go",
		old: "!planned,", new: "false,",
		breaks: RewindIsTold,
	},
	{
		name: "a kill does not wait for the federation", file: "scheduler/lifecycle/kill.go",
		old: "k.tombstones.CheckEnded(ctx, ref.Id, failure.InDoubt)", new: "func(any) error { return nil }(failure.InDoubt)",
		breaks: KilledStaysDead,
	},
	{
		name: "a name's silent region is taken to have lost it", file: "gateway/names/create.go",
		old: "httpx.HasStatus(err, http.StatusNotFound)", new: "!httpx.HasStatus(err, http.StatusConflict)",
		breaks: NameIsOne,
	},
	{
		name: "waiting events are left behind", file: "scheduler/eventlog/queues.go",
		old: "Waiting: slices.Clone(s.waiting)", new: "Waiting: nil",
		breaks: EventsArrive,
	},
	{
		name: "a fork forgets its policy", file: "scheduler/lifecycle/fork.go",
		old: "parent.Network,", new: "nil,",
		breaks: NoWiderNetwork,
	},
	{
		name: "what a shutdown has saved is not found", file: "scheduler/copies/recover.go",
		old: "nodepb.ShutdownJob(s.Tenant, s.Id, s.Epoch)", new: "nodepb.ShutdownJob(s.Tenant, s.Id, 0)",
		breaks: RestartLosesNothing,
	},
	{
		name: "the collector ignores the record", file: "scheduler/storage/collector.go",
		old: "return c.term.Record.Uses(ref.Id)", new: "return false",
		breaks: Converges,
	},
	{
		name: "a call that was sent is repeated", file: "gateway/proxy/forward.go",
		old: "!sent && relay.Repeatable(c.req)", new: "sent || relay.Repeatable(c.req)",
		breaks: CallRunsOnce,
	},
}

// patch returns the file's path, and its text with the bug.
func (m mutant) patch(t *testing.T) (path, text string) {
	path, err := filepath.Abs(filepath.Join("..", "..", "..", m.file))
	if err != nil {
		t.Fatal(err)
	}
	source, err := os.ReadFile(path)
	if err != nil || strings.Count(string(source), m.old) != 1 {
		t.Fatalf("%s does not have %q once, so the mutant has to follow the code: %v", m.file, m.old, err)
	}
	return path, strings.Replace(string(source), m.old, m.new, 1)
}

// build returns this package's tests as a program, with the bug.
func (m mutant) build(t *testing.T) string {
	dir := t.TempDir()
	original, text := m.patch(t)
	changed, overlay := filepath.Join(dir, "changed.go"), filepath.Join(dir, "overlay.json")
	replacements, _ := json.Marshal(map[string]any{"Replace": map[string]string{original: changed}}) // they are strings
	for path, data := range map[string][]byte{changed: []byte(text), overlay: replacements} {
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	program := filepath.Join(dir, "sim.test")
	build := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-overlay", overlay, "-o", program, ".")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return program
}

func TestEveryMutantStillApplies(t *testing.T) {
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) { m.patch(t) })
	}
}

// The simulation is worth something only if it fails for code that is wrong.
func TestMutantsAreCaught(t *testing.T) {
	if !*mutantsFlag {
		t.Skip("make sim-mutants runs it")
	}
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			program := m.build(t)
			for seed := 1; seed <= mostMutantRuns; seed++ {
				args := []string{"-test.run=^TestSimulation$", "-runs=1", fmt.Sprint("-seed=", seed)}
				output, _ := exec.CommandContext(t.Context(), program, args...).CombinedOutput() // it is meant to fail
				if _, found, ok := strings.Cut(string(output), "broken: "+string(m.breaks)); ok {
					detail, _, _ := strings.Cut(found, "\n")
					t.Logf("caught in run %d: %s%s", seed, m.breaks, detail)
					return
				}
			}
			t.Errorf("%d runs have not found that it breaks %q", mostMutantRuns, m.breaks)
		})
	}
}
