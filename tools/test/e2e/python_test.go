//go:build e2e

package e2e

import (
	"path/filepath"
	"testing"
)

// TestPythonPackage tests sdk/python as its wheel installs it, and the examples that use it.
func TestPythonPackage(t *testing.T) {
	t.Parallel()
	w := startWorld(t, "--regions=2", "--schedulers=1")
	source := filepath.Join(repo, "sdk", "python")
	installed := t.TempDir()
	w.exec(filepath.Join(repo, ".tools", "frameworks", "venv", "bin", "pip"), "install",
		"--no-index", "--no-deps", "--no-build-isolation", "--target", installed, source)

	for name, selection := range map[string]string{"Package": "not test_example", "Examples": "test_example"} {
		w.run(name, func(w world) {
			w.Parallel()
			w.Log(w.exec("env", "PYTHONPATH="+installed, filepath.Join(sdks, "venv", "bin", "python"),
				"-B", "-m", "pytest", "-q", "-k", selection, filepath.Join(source, "tests")))
		})
	}
}
