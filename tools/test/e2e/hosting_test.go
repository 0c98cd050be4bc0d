//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/api"
)

// fails runs a command that has to fail by itself, and returns what it printed.
func (w world) fails(prepare func(*exec.Cmd), args ...string) string {
	w.Helper()
	ctx, cancel := context.WithTimeout(w.Context(), waitLimit)
	defer cancel()
	cmd := w.command(ctx, program, args...)
	if prepare != nil {
		prepare(cmd)
	}
	output, _ := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != 1 {
		w.Fatalf("skerry %q: %v: %s", args, cmd.ProcessState, output)
	}
	return string(output)
}

func TestBadStarts(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("it checks what root is told; TestWithoutRoot has the same for a user")
	}
	w := world{t, &deployment{dir: filepath.Join(t.TempDir(), "world")}}
	w.contains(w.skerry("doctor", "--json"), `"ok": true`, "ran Python")

	withoutFiles := func(cmd *exec.Cmd) {
		cmd.Env = append(cmd.Env, "SKERRY_LIB="+t.TempDir(), "SKERRY_ASSETS="+t.TempDir())
	}
	dev := []string{"dev", "--dir", w.dir, "--listen=127.0.0.1:0", "--runtime=gvisor"}
	for _, args := range [][]string{{"doctor"}, {"doctor", "--json"}, dev, {"serve", "--dir", w.dir}} {
		w.contains(w.fails(withoutFiles, args...), "not installed", "skerry setup", "make build")
	}

	junk := filepath.Join(t.TempDir(), "junk")
	w.check(os.WriteFile(junk, []byte("<html>"), 0o600))
	for flag, cause := range map[string]string{
		"--geoip=" + junk: "MaxMind", "--geoip=" + junk + "x": "no such file", "--ca-bundle=" + junk: "PEM",
		"--dns=resolver": "--dns", "--trusted-proxy=10.0.0.0/33": "10.0.0.0/33",
		"--regions=0": "--regions", "--pool=5000": "--pool",
		"--runtime=docker": "docker", "--kernel=" + junk: "ELF", "--store-key-file=" + junk: "32 bytes",
	} {
		w.contains(w.fails(nil, append(dev, flag)...), cause)
	}
	if _, err := os.Stat(w.dir); err == nil {
		t.Error("a refused start made its directory")
	}
	missing := []string{"--runtime=firecracker", "--firecracker-bin=" + junk + "x"}
	w.contains(w.fails(nil, append(dev, missing...)...), "not installed", "releases")
	w.contains(w.fails(nil, append([]string{"doctor"}, missing...)...), "not installed", "releases")
	w.contains(w.fails(nil, "status"), "E2B_API_URL")
	w.contains(w.fails(nil, "keys", "destroy"), "destroy")
	w.contains(w.fails(nil, "dev", "restart", "--dir", t.TempDir(), "gateway"), "skerry dev")

	taken, err := net.Listen("tcp", "127.0.0.1:0")
	w.check(err)
	defer taken.Close()
	w.contains(w.fails(nil, "dev", "--dir", w.dir, "--listen", taken.Addr().String()), "in use")
	w.contains(w.fails(nil, append(dev, "--node-grace=1ms")...), "grace period")

	// Images that look whole, and yet hold no daemon.
	lib := t.TempDir()
	for name, target := range map[string]string{
		"gvisor":      "gvisor",
		"image":       "image",
		"guest.erofs": "image/rootfs.erofs",
	} {
		w.check(os.Symlink(filepath.Join(repo, "lib", "skerry", target), filepath.Join(lib, name)))
	}
	wrongImage := func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, "SKERRY_LIB="+lib) }
	w.contains(w.fails(wrongImage, dev...), "cannot prepare template", "skerry-guest")
	w.wantNothingLeft()
}

func TestDevStartsAgain(t *testing.T) {
	t.Parallel()
	w := startWorld(t, "--regions=1")
	info, err := os.Stat(filepath.Join(w.dir, "env"))
	w.check(err)
	w.equal(info.Mode(), "-rw-------")
	w.contains(w.fails(nil, w.args...), "another Skerry process")
	w.contains(w.fails(nil, "dev", "restart", "--dir", w.dir, "nobody"), "processes.json")
	w.contains(w.skerry("status"), "sjc-node-1", "base=1")
	for _, p := range w.processes("gateway", "sjc") { // for a share of the CPUs each
		session, err := unix.Getsid(p.PID)
		w.check(err)
		w.equal(session, p.PID)
	}

	_, key := w.newKey()
	w.template("large", "--memory-mb=4096")
	w.create(options{}).sh("true")
	paused := w.create(options{})
	paused.remember("1M")
	paused.pause()
	firstKey := w.env["E2B_API_KEY"]
	w.stop()
	w.wantNothingLeft()
	w.contains(w.fails(nil, append(w.args, "--schedulers=5")...), "--schedulers 3")

	w.start()
	w.equal(w.env["E2B_API_KEY"], firstKey)
	w.equal(w.http("GET", "/v2/sandboxes?metadata=a=b", "", "X-API-Key: "+key.Secret).body, "[]\n")
	w.reach(paused).resume().recall()
	w.eventually("only that one is left", func() bool { return slices.Equal(w.listed(), idsOf(paused)) })
	b := w.create(options{Template: "large"})
	w.equal(b.MemoryMB, 4096)

	// Its processes cannot outlive it, and the next start adopts their sandboxes.
	b.sh("echo kept >file")
	children := w.processes("")
	w.check(w.cmd.Process.Kill())
	w.contains(fmt.Sprint(<-w.done), "killed")
	for _, p := range children {
		w.eventually(p.Name+" ends", func() bool { return syscall.Kill(p.PID, 0) != nil })
	}
	w.check(os.Remove(filepath.Join(w.dir, "env")))
	w.start()
	w.equal(b.sh("cat file"), "kept")
}

// portsGiven keeps tests that run side by side from finding the same ones.
var portsGiven atomic.Int32

// freePorts returns a loopback address with n free ports from it on.
func freePorts(t *testing.T, n int) string {
	// Below the range from which the kernel gives ports to others meanwhile.
	for range 1000 {
		first := 20000 + int(portsGiven.Add(int32(n))) - n
		free := 0
		for port := first; port < first+n; port++ {
			if l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
				l.Close()
				free++
			}
		}
		if free == n {
			return fmt.Sprint("127.0.0.1:", first)
		}
	}
	t.Fatal("no ports are free")
	return ""
}

func TestServe(t *testing.T) {
	t.Parallel()
	w := startDeployment(t, "serve", "--listen=127.0.0.1:0", "--internal="+freePorts(t, 6), "--pool=1")
	b := w.create(options{Template: api.TemplateInterpreter})
	w.equal(b.Region, "local")
	b.python("x = 42")
	w.stop()
	w.contains(w.fails(nil, append(w.args, "--region=other")...), "--region local")
	w.start()
	w.equal(w.reach(b).python("x"), "42")
}
