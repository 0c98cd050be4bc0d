//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"

	"skerry.dev/skerry/proto/nodepb"
)

// ordinaryUID has no account, no group and no subordinate IDs.
const ordinaryUID = 61234

// An ordinaryUser has unpacked the tarball in a home of their own.
type ordinaryUser struct {
	world
	home    string
	program string // a script that runs their skerry command as them
}

func newOrdinaryUser(w world) ordinaryUser {
	tarballs, _ := filepath.Glob(filepath.Join(repo, "dist", "*-"+goruntime.GOARCH+".tar.gz"))
	if len(tarballs) != 1 {
		w.Fatalf("dist has the tarballs %q; run `make dist`", tarballs)
	}
	u := ordinaryUser{world: w, home: w.TempDir()}
	u.program = filepath.Join(u.home, "as-user")
	w.exec("tar", "-xf", tarballs[0], "-C", u.home, "--strip-components=1")
	script := fmt.Sprintf(`#!/bin/sh
		export HOME="${0%%/*}"; cd; unset XDG_CACHE_HOME XDG_DATA_HOME SKERRY_LIB
		exec setpriv --reuid=%d --regid=%[1]d --clear-groups bin/skerry "$@"`, ordinaryUID)
	w.check(os.WriteFile(u.program, []byte(script), 0o755))
	u.give(u.home)
	return u
}

// give hands over one of a test's temporary folders, and lets the user read its others.
func (u ordinaryUser) give(tempDir string) {
	u.exec("chown", "-R", fmt.Sprintf("%d:%[1]d", ordinaryUID), tempDir)
	u.exec("chmod", "-R", "a+rX", filepath.Dir(tempDir))
}

// start starts a deployment, which must leave no process of the user's at the test's end.
func (u ordinaryUser) start(t *testing.T, command string, flags ...string) world {
	t.Cleanup(func() {
		world{t, u.deployment}.eventually("the user has no process", func() bool {
			procs, _ := procfs.AllProcs()
			return !slices.ContainsFunc(procs, func(proc procfs.Proc) bool {
				status, err := proc.NewStatus()
				return err == nil && status.UIDs[0] == ordinaryUID && status.VmSize > 0
			})
		})
	})
	d := &deployment{release: u.program}
	prepare := sync.OnceFunc(func() { u.give(filepath.Dir(d.dir)) })
	d.wrap = func(*exec.Cmd) { prepare() }
	return launchWorld(t, d, command, append(flags, "--listen=127.0.0.1:0", "--pool=1")...)
}

// refusal returns the output of a command that has to fail.
func (w world) refusal(cmd *exec.Cmd) string {
	w.Helper()
	output, err := cmd.CombinedOutput()
	if err == nil {
		w.Fatalf("%q succeeded: %s", cmd.Args, output)
	}
	return string(output)
}

func TestWithoutRoot(t *testing.T) {
	long(t)
	if os.Geteuid() != 0 || runtime != nodepb.GVisor {
		t.Skip("becoming another user needs root, and such a user has only gVisor")
	}
	t.Parallel()
	u := newOrdinaryUser(world{t, &deployment{}})
	u.run("a host that cannot do it", func(w world) { testObstacles(w, u) })

	bundle := filepath.Join(u.home, "bundle")
	u.skerry("setup", "--export", bundle)
	u.give(u.home)
	u.contains(u.refusal(exec.Command(u.program, "setup", "--rebuild")), "no subordinate IDs", "--bundle")
	u.exec(u.program, "setup", "--bundle", "bundle")
	u.contains(u.exec(u.program, "doctor"), "user namespace", u.home+"/.local/share/skerry-assets/image", "ran Python")

	u.run("only loopback", func(w world) {
		for _, args := range [][]string{
			{"serve", "--listen=:0"},
			{"serve", "--internal=192.0.2.1:7000"},
			{"dev", "--dir=world", "--listen=0.0.0.0:0"},
		} {
			w.contains(w.refusal(exec.Command(u.program, args...)), "not on loopback", "Without a cgroup", "Delegate=yes")
		}
		w.equal(filesUnder(filepath.Join(u.home, ".local/share/skerry")), "[]")
	})
	t.Run("serve", func(t *testing.T) { testServeWithoutRoot(u.start(t, "serve", "--internal=127.0.0.1:31110")) })
	t.Run("dev", func(t *testing.T) {
		n := newInternet(t)
		w := online{u.start(t, "dev", n.flags("--regions=1", "--schedulers=1", "--pool-growth-mb=0")...), n}
		w.run("tools work", testTools)
		w.run("closed ranges", testClosedRanges)
		w.run("offline", testOffline)
		w.run("a domain means that domain", testDomains)
		w.run("DNS", testDNS)
		w.run("other protocols and forged addresses", testOtherProtocols)
		w.run("a policy follows its sandbox", testFollows)
		w.run("a restarting node", testRestartingNode)
		w.run("an isolate's fetch", testFetch)
	})
}

func testServeWithoutRoot(w world) {
	b := w.create(options{})
	b.sh(useOwnAddress)
	b.remember("8M")
	w.equal(b.sh("whoami; sudo whoami"), "user\nroot")
	child := b.fork(1)[0]
	child.pause()
	isolate := w.createIsolate("isolate-js", options{})
	isolate.add(1)

	// The next agent joins the namespaces of one that was killed.
	w.check(w.cmd.Process.Kill())
	if err := <-w.done; err == nil {
		w.Fatal("the agent has ended in order, though it was killed")
	}
	w.check(os.Remove(filepath.Join(w.dir, "env")))
	nodeDir := filepath.Join(w.dir, "node")
	w.contains(w.refusal(exec.Command(program, "node", "purge", "--dir", nodeDir)), "ordinary user")
	w.start()
	for _, b := range []box{w.reach(b), w.reach(child).resume()} {
		b.recall()
		b.wantOwnAddressWorks()
	}
	isolate = isolate.as(w.reach(isolate.box))
	isolate.add(2)
	isolate.want("12")

	// With no cgroup, the node still measures a sandbox, and has its largest process killed.
	w.template("small", "--memory-mb=256")
	w.run("a memory limit", testMemoryLimit)

	w.skerry("node", "shutdown", "--dir", nodeDir)
	w.stop()
	w.start()
	w.reach(b).recall()
}

// Each obstacle is in namespaces of the test's own.
func testObstacles(w world, u ordinaryUser) {
	ids := []syscall.SysProcIDMap{{Size: ordinaryUID + 1}}
	for _, command := range []string{"doctor", "serve"} {
		off := exec.Command("sh", "-ec", `echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"`, "", u.program, command)
		off.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags: syscall.CLONE_NEWUSER, UidMappings: ids, GidMappings: ids, GidMappingsEnableSetgroups: true,
		}
		w.contains(w.refusal(off), "turned off", "sysctl user.max_user_namespaces=")

		const asInDocker = `mount --bind -o ro /proc/sys /proc/sys; exec "$@"`
		masked := exec.Command("unshare", "--mount", "sh", "-ec", asInDocker, "", u.program, command)
		w.contains(w.refusal(masked), "hides parts of /proc", "systempaths=unconfined")
	}
	if _, err := os.Stat(filepath.Join(u.home, ".local")); err == nil {
		w.Error("a refused command has made its directory")
	}
}
