//go:build e2e

package e2e

import (
	"path/filepath"
	"testing"

	"skerry.dev/skerry/tools/test/need"
)

var suitesPython = filepath.Join(repo, ".tools", "suites", "bin", "python")

// TestOthersSuites runs the tests that frameworks ship for their sandbox providers.
func TestOthersSuites(t *testing.T) {
	long(t)
	need.Micromamba(t)
	need.Built(t, suitesPython, "suites")
	t.Parallel()
	w := startWorld(t, "--regions=1", "--schedulers=1")
	// The counts are those of docs/frameworks.md. A suite skips itself if it lacks a package.
	w.run("Inspect", func(w world) { w.contains(w.suite("test_inspect.py"), "\n39 passed, 5 xfailed") })
	w.run("LangChain", func(w world) { w.contains(w.suite("test_langchain.py"), "\n86 passed") })
}

// TestInspectWithCompose runs a task whose two services pull their image from the test's own registry.
func TestInspectWithCompose(t *testing.T) {
	long(t)
	need.Micromamba(t)
	need.Built(t, suitesPython, "suites")
	t.Parallel()
	n := newInternet(t)
	w := online{startWithExtras(t, dockerTemplate, n.flags()...), n}
	w.serveBusyBox()
	w.contains(w.suite("test_inspect_compose.py", "SERVICE_IMAGE="+busyBoxImage), "\n1 passed")
	w.equal(w.listed(), []string{})
}

// suite runs a file of the folder suites, without the plug-ins that its packages bring along.
func (w world) suite(file string, variables ...string) string {
	w.Helper()
	return w.exec("env", append(variables, "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", suitesPython, "-B", "-m", "pytest", "-q",
		"-p", "asyncio", "--asyncio-mode=auto", "--disable-warnings", filepath.Join("suites", file))...)
}
