package monitor

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"skerry.dev/skerry/tools/test/need"
)

// These check what deploy/monitoring has. That the metrics which it names exist is
// for a running deployment to show, in tools/test/e2e.

const shipped = "../../../deploy/monitoring"

func read(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func promtool(t *testing.T, args ...string) {
	t.Helper()
	program := need.Program(t, "../../../.tools/promtool/promtool", "promtool")
	if output, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput(); err != nil {
		t.Fatalf("promtool %s: %v\n%s", args, err, output)
	}
}

func TestAlertsFireAsTheirCasesSay(t *testing.T) {
	for _, name := range []string{"prometheus.yml", "alerts.yml", "alerts_test.yml"} {
		read(t, shipped, name) // so that Go's cache of results notices a change
	}
	promtool(t, "check", "config", filepath.Join(shipped, "prometheus.yml"))
	promtool(t, "check", "rules", filepath.Join(shipped, "alerts.yml"))
	promtool(t, "test", "rules", filepath.Join(shipped, "alerts_test.yml"))
}

func TestEachAlertHasACaseAndARemedy(t *testing.T) {
	cases, manual := read(t, shipped, "alerts_test.yml"), read(t, "../../../docs/monitoring.md")
	alerts := regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(read(t, shipped, "alerts.yml"), -1)
	for _, alert := range alerts {
		if !strings.Contains(cases, `alertname="`+alert[1]+`"`) {
			t.Errorf("no case fires %s", alert[1])
		}
		if !strings.Contains(manual, "\n| `"+alert[1]+"` |") {
			t.Errorf("docs/monitoring.md does not say what to do about %s", alert[1])
		}
	}
	if rows := strings.Count(manual, "\n| `Skerry"); rows != len(alerts) || rows == 0 {
		t.Errorf("docs/monitoring.md lists %d alerts, and there are %d", rows, len(alerts))
	}
}

func TestDashboardsQueriesParse(t *testing.T) {
	var dashboard struct {
		Panels []struct {
			Type, Title string
			Targets     []struct{ Expr string }
		}
	}
	err := json.Unmarshal([]byte(read(t, shipped, "dashboard.json")), &dashboard)
	if err != nil || len(dashboard.Panels) == 0 {
		t.Fatalf("the dashboard has no panels: %v", err)
	}
	// promtool parses the queries of rules, so each becomes one.
	rules := "groups:\n- name: dashboard\n  rules:\n"
	variables := strings.NewReplacer("$__rate_interval", "1m", "$region", ".*")
	for i, panel := range dashboard.Panels {
		if len(panel.Targets) == 0 && panel.Type != "row" {
			t.Errorf("panel %q has no query", panel.Title)
		}
		for j, target := range panel.Targets {
			rules += fmt.Sprintf("  - {record: panel_%d_%d, expr: %q}\n", i+1, j+1, variables.Replace(target.Expr))
		}
	}
	path := filepath.Join(t.TempDir(), "rules.yml")
	if err := os.WriteFile(path, []byte(rules), 0o600); err != nil || strings.Contains(rules, "$") {
		t.Fatalf("a query has an unknown variable, or the rules cannot be written: %v", err)
	}
	promtool(t, "check", "rules", path)
}
