//go:build e2e

package e2e

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/ops/dev"
	"skerry.dev/skerry/tools/server/assets"
	"skerry.dev/skerry/tools/test/need"
)

// Places, each nearest to one region.
const (
	seattle = "47.61,-122.33"
	paris   = "48.86,2.35"
	jakarta = "-6.2,106.8"
)

// waitLimit bounds every wait. It is no measure of speed.
var waitLimit = 90 * time.Second

var runtime = cmp.Or(os.Getenv("SKERRY_TEST_RUNTIME"), nodepb.GVisor)

// probeFlag allows for a microVM under emulation.
const probeFlag = "--probe-timeout=4m"

var repo, _ = filepath.Abs("../../..")

var program = filepath.Join(repo, "bin", "skerry")

func TestMain(m *testing.M) {
	if err := isolate(); err != nil {
		panic(err)
	}
	// Nothing here may reach another deployment, or go through a proxy.
	for _, pair := range os.Environ() {
		name, _, _ := strings.Cut(pair, "=")
		isForTests := strings.HasPrefix(name, "SKERRY_TEST_") || name == "SKERRY_LIB" || name == "SKERRY_BUILD_CACHE"
		isSetting := strings.HasPrefix(name, "SKERRY_") && !isForTests
		if isSetting || strings.HasPrefix(name, "E2B_") || strings.HasSuffix(strings.ToLower(name), "_proxy") {
			os.Unsetenv(name)
		}
	}
	os.Setenv("SKERRY_CONFIG", os.DevNull)
	os.Setenv(assets.ExtrasVariable, "none") // whatever the checkout has built
	if runtime == nodepb.Firecracker {
		waitLimit = 10 * time.Minute
	}
	// Probes are remembered here.
	cache, err := os.MkdirTemp("", "skerry-e2e-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(cache)
	os.Setenv("XDG_CACHE_HOME", cache)
	m.Run()
}

// long marks a test that `make test` has no time for.
func long(t *testing.T) {
	if testing.Short() {
		t.Skip("NOT run, since it takes minutes; `make test-long` runs it")
	}
}

// A world is a running `skerry dev` or `skerry serve`, seen from one test.
type world struct {
	*testing.T
	*deployment
}

type deployment struct {
	release string          // the skerry command of another release; empty for this one
	extras  string          // the extra images that its nodes use
	wrap    func(*exec.Cmd) // if not nil, changes the command that starts it
	dir     string
	args    []string
	cmd     *exec.Cmd // nil while stopped
	done    chan error
	env     map[string]string
	client  *skerry.Client
	admin   *skerry.Admin
}

// startWorld starts `skerry dev`. When the test ends it is stopped, and must
// have left nothing behind. Its pools keep their sizes, so that tests can count machines.
func startWorld(t *testing.T, flags ...string) world {
	defaults := []string{"--listen=127.0.0.1:0", "--pool=1", "--pool-growth-mb=0"}
	return startDeployment(t, "dev", append(defaults, flags...)...)
}

func startDeployment(t *testing.T, command string, flags ...string) world {
	return startRelease(t, "", command, flags...)
}

// startRelease is startDeployment with another release's skerry command.
func startRelease(t *testing.T, release, command string, flags ...string) world {
	return launchWorld(t, &deployment{release: release}, command, flags...)
}

// startWithExtras is startWorld, with a list of extra images. Only the longest tests may ask for one.
func startWithExtras(t *testing.T, extras string, flags ...string) world {
	long(t)
	for name := range strings.SplitSeq(extras, ",") {
		need.Built(t, filepath.Join(repo, "lib", "skerry", name), "image-"+name)
	}
	defaults := []string{"--listen=127.0.0.1:0", "--pool=0", "--regions=1", "--schedulers=1"}
	return launchWorld(t, &deployment{extras: extras}, "dev", append(defaults, flags...)...)
}

func launchWorld(t *testing.T, d *deployment, command string, flags ...string) world {
	if os.Geteuid() != 0 {
		t.Skip("sandboxes need root")
	}
	// Spaces, commas and a length that no socket's path may have.
	dir := filepath.Join(t.TempDir(), "a world, "+strings.Repeat("x", 80))
	d.dir = dir
	d.args = append([]string{command, "--dir", dir, "--runtime=" + runtime, probeFlag}, flags...)
	w := world{t, d}
	t.Cleanup(func() {
		if t.Failed() {
			w.showLogs()
		}
		w.stop()
		if command == "serve" {
			w.skerry("node", "purge", "--dir", filepath.Join(dir, "node"))
		}
		w.wantNothingLeft()
	})
	if d.release == "" {
		w.startSeeded()
	} else {
		w.start()
	}
	return w
}

// program returns the skerry command that the world starts, and that its operator uses.
func (d *deployment) program() string { return cmp.Or(d.release, program) }

func (w world) run(name string, test func(world)) {
	w.Run(name, func(t *testing.T) { test(world{t, w.deployment}) })
}

func (w world) start() {
	w.Helper()
	var output bytes.Buffer
	cmd := exec.Command(w.program(), w.args...)
	if w.extras != "" {
		cmd.Env = append(os.Environ(), assets.ExtrasVariable+"="+w.extras)
	}
	if w.wrap != nil {
		w.wrap(cmd)
	}
	done := make(chan error, 1)
	cmd.Stdout, cmd.Stderr = &output, &output
	w.check(cmd.Start())
	w.cmd = cmd
	w.done = done
	go func() {
		if err := cmd.Wait(); err != nil {
			done <- fmt.Errorf("%w: %s", err, &output)
		}
		close(done)
	}()

	var text []byte
	w.eventually("the env file is written", func() bool {
		select {
		case err := <-done:
			w.Fatalf("skerry %s ended: %v", w.args[0], err)
		default:
		}
		text, _ = os.ReadFile(filepath.Join(w.dir, "env"))
		return text != nil
	})
	w.env = map[string]string{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(strings.TrimSpace(strings.TrimPrefix(line, "export ")), "=")
		w.env[name] = value
	}
	w.client = skerry.New(w.url(), w.env["E2B_API_KEY"])
	w.admin = skerry.New(w.url(), w.env["SKERRY_ADMIN_KEY"]).Admin()
}

func (w world) url() string { return w.env["E2B_API_URL"] }

func (w world) stop() {
	if w.cmd == nil {
		return
	}
	_ = w.cmd.Process.Signal(syscall.SIGTERM) // it may have ended
	select {
	case err := <-w.done:
		if err != nil {
			w.Errorf("skerry %s: %v", w.args[0], err)
		}
	case <-time.After(waitLimit):
		w.Errorf("skerry %s ignored SIGTERM", w.args[0])
		_ = w.cmd.Process.Kill()
	}
	w.cmd = nil
}

func (w world) logs() map[string]string {
	logs := map[string]string{}
	entries, _ := os.ReadDir(filepath.Join(w.dir, "logs"))
	for _, entry := range entries {
		text, _ := os.ReadFile(filepath.Join(w.dir, "logs", entry.Name()))
		logs[entry.Name()] = string(text)
	}
	return logs
}

func (w world) showLogs() {
	for name, text := range w.logs() {
		w.Logf("the end of %s:\n%s", name, text[max(0, len(text)-1500):])
	}
}

// command returns a command with the variables of the env file.
func (w world) command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env = os.Environ()
	for name, value := range w.env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	return cmd
}

// exec runs a command that has to succeed, and returns its standard output.
func (w world) exec(name string, args ...string) string {
	w.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 5*waitLimit)
	defer cancel()
	var stderr bytes.Buffer
	cmd := w.command(ctx, name, args...)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		w.Fatalf("%s %q: %v\n%s%s", name, args, err, stdout, &stderr)
	}
	return string(stdout)
}

func (w world) skerry(args ...string) string {
	w.Helper()
	return w.exec(w.program(), args...)
}

// processes returns those whose name starts with one of the prefixes.
func (w world) processes(prefixes ...string) (found []dev.Process) {
	w.Helper()
	var all []dev.Process
	text, err := os.ReadFile(filepath.Join(w.dir, "processes.json"))
	w.check(err)
	w.check(json.Unmarshal(text, &all))
	for _, p := range all {
		for _, prefix := range prefixes {
			if strings.HasPrefix(p.Name, prefix) {
				found = append(found, p)
			}
		}
	}
	if len(found) == 0 {
		w.Fatalf("no process is named like %q", prefixes)
	}
	return found
}

// signal signals processes that are running, and for SIGKILL waits for their end.
func (w world) signal(signal syscall.Signal, prefixes ...string) {
	w.Helper()
	for _, p := range w.processes(prefixes...) {
		w.check(syscall.Kill(p.PID, signal))
	}
	for _, p := range w.processes(prefixes...) {
		w.eventually(p.Name+" ends", func() bool { return signal != syscall.SIGKILL || syscall.Kill(p.PID, 0) != nil })
	}
}

func (w world) restart(prefixes ...string) {
	w.Helper()
	args := []string{"dev", "restart", "--dir", w.dir}
	for _, p := range w.processes(prefixes...) {
		args = append(args, p.Name)
	}
	w.skerry(args...)
}

func (w world) region(name string) api.RegionStatus {
	w.Helper()
	regions, err := w.admin.Status(w.Context())
	w.check(err)
	for _, region := range regions {
		if region.Name == name {
			return region
		}
	}
	w.Fatalf("there is no region %s", name)
	return api.RegionStatus{}
}

func (w world) awaitHealthy(name string) {
	w.Helper()
	w.eventually(name+" is healthy", func() bool {
		region := w.region(name)
		return region.Healthy && region.Problem == ""
	})
}

// awaitSandboxes waits until a region's nodes have n sandboxes between them.
func (w world) awaitSandboxes(region string, n int) {
	w.Helper()
	w.eventually(fmt.Sprintf("%s has %d sandboxes", region, n), func() bool {
		nodes := w.region(region).Nodes
		total := 0
		for _, node := range nodes {
			if !node.Reachable {
				return false
			}
			total += int(node.Sandboxes)
		}
		return len(nodes) > 0 && total == n
	})
}

// template sets a template, and waits until every node can start it.
func (w world) template(id string, flags ...string) {
	w.Helper()
	w.skerry(append([]string{"templates", "set", id}, flags...)...)
	w.eventually("template "+id+" is ready", func() bool {
		regions, err := w.admin.Status(w.Context())
		w.check(err)
		for _, region := range regions {
			for _, node := range region.Nodes {
				if _, ready := node.Warm[id]; !ready {
					return false
				}
			}
		}
		return true
	})
}

func (w world) check(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w world) equal(got, want any) {
	w.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		w.Fatalf("got %.2000q, want %.2000q", fmt.Sprint(got), fmt.Sprint(want))
	}
}

func (w world) contains(text string, parts ...string) {
	w.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			w.Fatalf("%.2000q does not mention %q", text, part)
		}
	}
}

// refused checks that err is a refusal with that status, which mentions the parts.
func (w world) refused(err error, status int, parts ...string) {
	w.Helper()
	if got := skerry.StatusOf(err); got != status {
		w.Fatalf("got status %d (%v), want %d", got, err, status)
	}
	w.contains(err.Error(), parts...)
}

func (w world) eventually(what string, ok func() bool) {
	w.Helper()
	for deadline := time.Now().Add(waitLimit); !ok(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.Fatalf("still waiting until %s", what)
		}
	}
}
