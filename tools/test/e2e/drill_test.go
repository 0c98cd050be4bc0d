//go:build e2e

package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"skerry.dev/skerry/tools/ops/dev"
	"skerry.dev/skerry/tools/ops/drill"
)

// drill runs one that has to pass. It is no measure of speed.
func (w world) drill(args ...string) (report drill.Report) {
	w.Helper()
	w.awaitWhole()
	w.awaitHealthy("sjc")
	args = append([]string{"drill", "--json", "--canaries=1", "--within=90s", "--limit=90s"}, args...)
	w.check(json.Unmarshal([]byte(w.skerry(args...)), &report))
	w.equal(report.Passed && report.Requests > 0 && report.Creates > 0, true)
	return report
}

// `make soak` runs every drill in both ways.
func TestDrills(t *testing.T) {
	t.Parallel()
	w := startWorld(t, "--schedulers=1", "--pool=0")

	w.run("nothing is done unasked", func(w world) {
		w.contains(w.skerry("drill", "region-loss", "--live", "--dry-run"),
			"stop sjc-scheduler-1, sjc-node-1", "for up to 30 s")
		for args, refusal := range map[string]string{
			"node-loss --live": "not confirmed", "earthquake": "the drills are", "evacuate --region=mars": "no region",
			"node-loss --node=nobody": "no reachable node",
			"evacuate --limit=1h":     "--limit",
			"evacuate --canaries=0":   "--canaries",
		} {
			command := append([]string{"drill"}, strings.Fields(args)...)
			output, err := w.command(w.Context(), program, command...).CombinedOutput()
			w.equal(err != nil, true)
			w.contains(string(output), refusal)
		}
		w.equal(w.listed(), "[]")
	})

	// Its region has no other, so the canary goes to the standby.
	w.run("a lost node", func(w world) {
		path := filepath.Join(w.TempDir(), "report.html")
		report := w.drill("node-loss", "--html", path)
		w.equal(report.Fault, "kill sjc-node-1")
		w.equal(report.Canaries[0].Region+" "+report.Canaries[1].Region, "fra sjc")
		page, err := os.ReadFile(path)
		w.check(err)
		w.contains(string(page), "<polyline", report.Canaries[0].SandboxID, report.Canaries[0].Events[0].Checkpoint.ID)
	})

	w.run("the console", testConsole) // it shows that drill's report

	w.run("a live fault undoes itself", func(w world) {
		w.awaitHealthy("sjc")
		cmd := w.command(w.Context(), program, "drill", "region-loss", "--live", "--canaries=1", "--limit=3s")
		cmd.Stdin = strings.NewReader("region-loss\n")
		progress, err := cmd.StderrPipe()
		w.check(err)
		w.check(cmd.Start())
		for lines := bufio.NewScanner(progress); lines.Scan() && !strings.Contains(lines.Text(), "fault: "); {
		}
		w.check(cmd.Process.Signal(syscall.SIGKILL))
		_ = cmd.Wait()
		for _, stopped := range []bool{true, false} {
			w.eventually("the region stops, and goes on", func() bool {
				return !slices.ContainsFunc(w.processes("sjc"), func(p dev.Process) bool {
					status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID))
					return strings.Contains(string(status), "(stopped)") != stopped
				})
			})
		}
		w.awaitWhole()
	})
}
