//go:build stockhost

package stockhost

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/tools/server/runtimes"
)

const (
	inUnit  = "/system.slice/skerry.service/skerry-*"
	inScope = "/system.slice/skerry-*.scope/skerry-*"
	inRoot  = "/skerry-*"

	limitUnit = "sudo systemctl set-property skerry MemoryMax=4000M CPUQuota=90%\n"
	restart   = "sudo systemctl daemon-reload; sudo systemctl restart skerry"
)

func underEachRuntime(t *testing.T, test func(*host)) {
	t.Run(nodepb.GVisor, func(t *testing.T) { test(newHost(t, false)) })
	t.Run(nodepb.Firecracker, func(t *testing.T) {
		if os.Getenv(runtimes.FirecrackerVariable) == "" || os.Getenv(runtimes.JailerVariable) == "" {
			t.Skipf("NOT run: set %s and %s", runtimes.FirecrackerVariable, runtimes.JailerVariable)
		}
		test(newHost(t, true))
	})
}

func TestANewHost(t *testing.T) {
	underEachRuntime(t, func(h *host) {
		followQuickStart(h)
		kept := h.create("first")

		h.step("a restart, with limits on the unit")
		h.sh(limitUnit + restart)
		h.awaitSkerry()
		kept.recall("first")
		h.contains(h.sh("cat "+h.group(inUnit)+"/*/cpu.max"), "200000 100000")
		wantLimits(h)

		h.step("a reboot in order, into units as systemd before 254 reads them")
		h.sh(`printf '[Service]\nDelegateSubgroup=\n' | sudo systemctl edit --stdin skerry`)
		h.reboot()
		kept.recall("first")
		wantCopiedLimits(h, inScope)

		h.step("a restart, with the sandboxes in a scope")
		kept.remember("second")
		h.sh(restart)
		h.awaitSkerry()
		kept.recall("second")

		h.step("a reboot in order, while the service is stopped")
		h.sh("sudo systemctl stop skerry; sudo systemctl revert skerry")
		h.reboot()
		kept.recall("second")
		h.group(inUnit)

		losePower(h, kept)
		tryOtherPlaces(h)

		h.step("removal")
		h.sh("sudo apt-get remove --yes skerry")
		h.equal(h.sh(`find /sys/fs/cgroup -name 'skerry-*' ! -name '*.service'; ! pgrep 'runsc|gvisor|firecracker'`), "")
	})
}

func followQuickStart(h *host) {
	h.step("the quick start")
	page, err := os.ReadFile(repo + "/docs/quickstart.md")
	h.check(err)
	var script strings.Builder
	for _, block := range regexp.MustCompile("(?s)```(sh|python)\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		if block[1] == "python" {
			block[2] = "python3 <<'END'\n" + block[2] + "END\n"
		}
		script.WriteString(block[2])
	}
	// One answer from `skerry run`, and one from each child.
	output := h.sh(script.String())
	if answers := regexp.MustCompile(`(?m)^42$`).FindAllString(output, -1); len(answers) != 4 {
		h.Fatalf("the quick start printed:\n%s", output)
	}
	h.equal(h.node().Runtime, h.runtime())
	h.contains(h.sh(`python3 -c 'import urllib.request as r; print(r.urlopen("http://127.0.0.1:3000/console").read())'`),
		"Skerry")
}

// wantLimits checks that those of limitUnit are the node's capacity, of which it keeps a fifth.
func wantLimits(h *host) {
	h.Helper()
	node := h.node()
	h.equal(fmt.Sprint(node.MemoryMB, node.CPUs), "3200 0.9")
}

// wantCopiedLimits checks that the kernel also applies them to sandboxes outside the unit.
func wantCopiedLimits(h *host, where string) {
	h.Helper()
	wantLimits(h)
	h.equal(h.sh("cd "+h.group(where)+"; cat cpu.max memory.max"), fmt.Sprint("90000 100000\n", 3800<<20))
}

func losePower(h *host, resumed sandbox) {
	h.step("a loss of power")
	paused, neverPaused := h.create("paused"), h.create("lost")
	resumed.remember("saved")
	resumed.pause()
	resumed.resume()
	resumed.remember("unsaved")
	paused.pause()
	h.cutPower()

	paused.resume()
	paused.recall("paused")
	h.contains(neverPaused.refusal(), "whose host may have restarted")
	resumed.resume()
	h.contains(resumed.refusal(), "went back in time")
	resumed.recall("saved")
}

func tryOtherPlaces(h *host) {
	const tests = `for test in /mnt/*.test; do $test -test.skip=Fixtures; done`
	h.step("in a terminal")
	h.contains(h.sh("sudo skerry doctor"), "ran Python")
	h.sh("sudo sh -ec '" + tests + "'")
	h.equal(h.sh("systemctl list-units --all --no-legend 'skerry-*.scope'"), "")

	h.step("in a container's cgroup namespace")
	h.contains(h.sh(`sudo systemd-run --scope --quiet --property=Delegate=yes unshare --cgroup --mount sh -ec '
		mount -t tmpfs none /run; umount /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup
		skerry doctor; cat /proc/self/cgroup'`), "ran Python", "0::/main")
}

func TestAnUpgrade(t *testing.T) {
	underEachRuntime(t, func(h *host) {
		h.step("release 33eca20")
		h.sh("sudo apt-get install /mnt/old.deb; sudo skerry setup; sudo systemctl enable --now skerry")
		h.awaitSkerry()
		h.equal(h.node().Runtime, h.runtime())
		running, paused := h.create("running"), h.create("paused")
		paused.pause()
		h.group(inRoot)

		h.step("the new package")
		h.sh(limitUnit + "sudo apt-get install ./skerry_*.deb")
		h.awaitSkerry()
		running.recall("running")
		wantCopiedLimits(h, inRoot)
		paused.resume()
		paused.recall("paused")
		fresh := h.create("fresh")

		h.step("a reboot in order")
		h.reboot()
		running.recall("running")
		paused.recall("paused")
		fresh.recall("fresh")
		h.group(inUnit)
	})
}
