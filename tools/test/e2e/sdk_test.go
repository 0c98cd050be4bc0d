//go:build e2e

package e2e

import (
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

var sdks = filepath.Join(repo, ".tools", "sdks")

func TestOfficialSDKs(t *testing.T) {
	t.Parallel()
	w := startWorld(t, "--regions=2", "--schedulers=1", "--pool=3")
	w.template("small", "--disk-mb=16")
	var waiting sync.WaitGroup
	defer waiting.Wait()
	waiting.Go(func() {
		w.run("Python", func(w world) {
			w = w.checkedByOpenAPI("E2B_API_URL")
			w.Log(w.exec(filepath.Join(sdks, "venv", "bin", "python"), "-B", "-m", "pytest", "-q", "python"))
		})
	})
	w.run("JavaScript", func(w world) {
		w.checkedByOpenAPI("E2B_API_URL", "E2B_SANDBOX_URL").javascript("js/sdk.test.cjs")
	})
	w.run("Languages", func(w world) {
		w.checkedByOpenAPI("E2B_API_URL", "E2B_SANDBOX_URL").javascript("js/languages.test.cjs")
	})
	w.run("our JavaScript package", testJavaScriptPackage)
	w.run("isolates", testIsolates)
	w.run("names", testNames)
	w.run("names in JavaScript", func(w world) { w.javascript("js/names.test.cjs") })
	w.run("names in commands", testNamesInCommands)
	w.run("Piston's API", func(w world) { testPiston(w.checkedByOpenAPI("E2B_API_URL")) })
	w.run("Piston's clients", testPistonClients)
	w.run("E2B's command", func(w world) { testE2BCommand(w.checkedByOpenAPI("E2B_API_URL", "E2B_SANDBOX_URL")) })
	w.run("with only the API's URL", testSDKsStayAwayFromE2B)
	w.run("behind a balancer", testSlowCallsBehindABalancer)
	w.run("isolates' files", testFilesOfIsolates)
	w.run("metrics and logs", func(w world) { testHistory(w.checkedByOpenAPI("E2B_API_URL")) })
	w.run("the other routes match OpenAPI", func(w world) { testOwnRoutes(w.checkedByOpenAPI("E2B_API_URL")) })
}

func (w world) javascript(file string) {
	w.Helper()
	output := w.exec("env", "NODE_PATH="+filepath.Join(sdks, "node_modules"), "node", "--test-reporter=tap", file)
	w.contains(output, "\nok 1 ", "# fail 0")
}

func testE2BCommand(w world) {
	args := []string{
		"HOME=" + w.TempDir(), "NO_UPDATE_NOTIFIER=1", filepath.Join(sdks, "node_modules", ".bin", "e2b"), "sandbox",
	}
	e2b := func(more ...string) string { return w.exec("env", append(args, more...)...) }

	id := strings.TrimSpace(e2b("create", "--detach", "--timeout=600", "--lifecycle.ontimeout=pause", "small"))
	w.contains(e2b("info", id, "--format=json"), `"onTimeout": "pause"`, `"templateId": "small"`)
	w.equal(e2b("exec", "--user=root", "--env=A=b", id, "echo $A $USER | tee /note"), "b root\n")
	w.contains(e2b("metrics", id), "/ 16    MiB")
	e2b("snapshot", "create", "--name=by-the-command", id)
	w.contains(e2b("snapshot", "list", id), "by-the-command")
	e2b("snapshot", "delete", "by-the-command")
	e2b("pause", id)
	w.contains(e2b("list", "--state=paused", "--template=small"), id)
	e2b("resume", id)
	w.equal(e2b("exec", id, "cat", "/note"), "b root\n")
	e2b("kill", id)
	w.contains(e2b("logs", id, "--follow", "--format=json"),
		"(echo) started", "(cat) ended with exit code 0", "was paused", "was resumed", "was killed")
}
