//go:build e2e

package e2e

import (
	"path/filepath"
	"testing"
)

var sdks = filepath.Join(repo, ".tools", "sdks")

func TestOfficialSDKs(t *testing.T) {
	t.Parallel() // with TestState: most of its time is spent outwaiting timeouts
	w := startWorld(t, "--regions=2", "--schedulers=1", "--pool=3")
	w.template("small", "--disk-mb=16")
	w.run("Python", func(w world) {
		w.Log(w.exec(filepath.Join(sdks, "venv", "bin", "python"), "-B", "-m", "pytest", "-q", "python"))
	})
	w.run("JavaScript", func(w world) { w.javascript("js/sdk.test.cjs") })
}

func (w world) javascript(file string) {
	w.Helper()
	output := w.exec("env", "NODE_PATH="+filepath.Join(sdks, "node_modules"), "node", "--test-reporter=tap", file)
	w.contains(output, "\nok 1 ", "# fail 0")
}
