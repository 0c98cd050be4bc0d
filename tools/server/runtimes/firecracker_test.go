//go:build firecracker

package runtimes

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/proto/nodepb"
)

func init() {
	ownTests = func(s suite) {
		s.run("jail", testJail)
		s.run("devices", testDevices)
		s.run("a host with other features", testOtherFeatures)
		s.run("clones share memory", testClonesShareMemory)
		s.run("a snapshot holds what changed", testOnlyChanges)
		s.run("freed memory goes back", testFreedMemory)
		s.run("the disk is not copied in the pause", testDiskInPause)
		s.run("a first restore", testFirstRestore)
		s.run("the layers of an earlier release", testEarlierLayers)
		s.run("an agent that ends with the disk throttled", testThrottledDisk)
		s.run("an agent that ends during a snapshot", testBrokenSnapshot)
		s.run("a crash comes with its console", testCrash)
	}
}

// pid returns the VM's one process. Its cgroup may also hold threads of the host's kernel.
func (g guest) pid() int {
	pids := slices.DeleteFunc(g.PIDs(), func(pid int) bool { return g.s.read(fmt.Sprintf("/proc/%d/cmdline", pid)) == "" })
	g.s.equal(len(pids), 1)
	return pids[0]
}

func (g guest) proc(name string) string { return fmt.Sprintf("/proc/%d/%s", g.pid(), name) }

func (s suite) read(path string) string {
	text, err := os.ReadFile(path)
	s.check(err)
	return string(text)
}

func testJail(s suite) {
	seen := map[string]bool{"0": true}
	for _, kind := range []string{"net", "pid", "mnt"} {
		own, _ := os.Readlink("/proc/self/ns/" + kind)
		seen[own] = true
	}
	for _, g := range []guest{s.start(), s.start()} {
		threads, _ := filepath.Glob(g.proc("task/*/status"))
		filtered := 0
		for _, thread := range threads {
			if status := s.read(thread); !strings.Contains(status, "Name:\tkvm-") { // the host kernel's own workers
				s.contains(status, "Seccomp:\t2")
				s.contains(status, "CapEff:\t0000000000000000")
				filtered++
			}
		}
		s.equal(filtered >= 3, true)

		_, uid, _ := strings.Cut(s.read(g.proc("status")), "Uid:\t")
		own := []string{strings.Fields(uid)[0], s.read(g.proc("cgroup"))}
		for _, kind := range []string{"net", "pid", "mnt"} {
			name, err := os.Readlink(g.proc("ns/" + kind))
			s.check(err)
			own = append(own, name)
		}
		for _, value := range own {
			if seen[value] {
				s.Errorf("%s is shared", value)
			}
			seen[value] = true
		}
		s.contains(s.read(g.proc("net/dev")), "tap0")
		if _, err := os.Stat(g.proc("root/etc")); err == nil {
			s.Error("it sees the host's root")
		}
		if f, err := os.OpenFile(g.proc("root/image"), os.O_WRONLY, 0); err == nil {
			f.Close()
			s.Error("the shared image can be written")
		}
	}
}

// api calls the VM's own socket.
func (g guest) api(method, path, body string) []byte {
	socket := g.proc("root/api.sock")
	transport := &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}
	req, err := http.NewRequestWithContext(g.s.ctx(), method, "http://vm"+path, strings.NewReader(body))
	g.s.check(err)
	resp, err := transport.RoundTrip(req)
	g.s.check(err)
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	g.s.check(err)
	g.s.equal(resp.StatusCode < 300, true)
	return reply
}

func testDevices(s suite) {
	g := s.start()
	type limiter struct{ Bandwidth, Ops struct{ Size int } }
	var config struct {
		Drives []struct {
			Limit limiter `json:"rate_limiter"`
		}
		Interfaces []struct {
			In  limiter `json:"rx_rate_limiter"`
			Out limiter `json:"tx_rate_limiter"`
		} `json:"network-interfaces"`
	}
	s.check(json.Unmarshal(g.api("GET", "/vm/config", ""), &config))
	s.equal(config, "{[{{{41943040} {2000}}} {{{41943040} {2000}}}] [{{{12500000} {10000}} {{12500000} {10000}}}]}")
	s.equal(g.sh("cut -c1-10 /sys/class/misc/hw_random/rng_current; sudo head -c 16 /dev/hwrng | wc -c"), "virtio_rng\n16")
}

func testOtherFeatures(s suite) {
	here := s.template.Platform.CpuFeatures
	const leaf1EDX, sse2 = 4, 1 << 26
	s.equal(binary.BigEndian.Uint32(here[leaf1EDX:])&sse2, sse2)

	madeWith := func(features []byte) *instance.Snapshot {
		snapshot := &instance.Snapshot{Dir: s.template.Dir, Snapshot: proto.CloneOf(s.template.Snapshot)}
		snapshot.Platform.CpuFeatures = features
		return snapshot
	}
	_, err := s.host.Restore(s.ctx(), madeWith(bytes.Repeat([]byte{0xff}, len(here))), instance.ForUser)
	s.contains(fmt.Sprint(err), "KVM's CPU features")
	// Release 33eca20 recorded none.
	s.equal(s.restore(madeWith(nil)).sh("echo runs"), "runs")
}

func (g guest) memory() procfs.ProcSMapsRollup {
	proc, err := procfs.NewProc(g.pid())
	g.s.check(err)
	rollup, err := proc.ProcSMapsRollup()
	g.s.check(err)
	return rollup
}

func testClonesShareMemory(s suite) {
	var privateMB float64
	clones := []guest{s.start(), s.start(), s.start(), s.start()}
	for _, g := range clones {
		rollup := g.memory()
		privateMB += float64(rollup.PrivateClean+rollup.PrivateDirty) / (1 << 20) / float64(len(clones))
		template, _ := os.Stat(s.layers(s.template.Dir, "memory")[0])
		mapped, _ := os.Stat(g.proc("root/memory"))
		s.equal(os.SameFile(template, mapped), true)
	}
	s.Logf("%.1f MB are private to each", privateMB)
	if privateMB > 12 {
		s.Error("they do not share")
	}
}

// dir returns the machine's directory.
func (g guest) dir() string {
	root, err := os.Stat(g.proc("root"))
	g.s.check(err)
	jails, _ := filepath.Glob(filepath.Join(g.s.cfg.Dir, "machines", "*", "jail"))
	for _, jail := range jails {
		info, err := os.Stat(jail)
		if err == nil && os.SameFile(info, root) {
			return filepath.Dir(jail)
		}
	}
	g.s.Fatal("no directory has the machine's jail")
	return ""
}

// adopted restarts the agent, whose one claimed machine g has to be.
func (g guest) adopted() guest {
	survivors := g.s.restartAgent(g)
	g.s.equal(len(survivors), 1)
	g.s.Cleanup(survivors[0].Instance.Destroy)
	return guest{survivors[0].Instance, g.s}
}

func testThrottledDisk(s suite) {
	g := s.start()
	g.claim("throttled")
	s.check(os.WriteFile(filepath.Join(g.dir(), "throttled"), nil, 0o600))
	g.api("PATCH", "/drives/disk", `{"drive_id": "disk", "rate_limiter": {"ops": {"size": 1, "refill_time": 3600000}}}`)
	s.equal(g.adopted().sh("for i in 1 2 3; do echo $i >file; sync; done; cat file"), "3")
}

func testBrokenSnapshot(s suite) {
	g := s.start()
	g.claim("paused")
	g.sh("echo kept >/dev/shm/file")
	// What an agent does first.
	s.check(os.WriteFile(filepath.Join(g.dir(), "unsure"), nil, 0o600))
	g.api("PATCH", "/vm", `{"state": "Paused"}`)

	g = g.adopted()
	s.equal(g.sh("cat /dev/shm/file"), "kept")
	s.equal(s.restore(g.save()).sh("cat /dev/shm/file"), "kept")
}

func testCrash(s suite) {
	g := s.start()
	ctx, cancel := context.WithCancel(s.ctx())
	defer cancel()
	const crash = `sudo sh -c 'seq 3000 >/dev/console; echo c >/proc/sysrq-trigger'`
	go g.stream(ctx, io.Discard, crash) //nolint:errcheck // it cannot return
	s.await("the VM ends", g.Done())
	s.contains(g.Cause(), "Kernel panic")
	s.equal(len(g.Cause()) < 4<<10, true)
}

func TestTheProbe(t *testing.T) {
	s := suite{T: t}
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	choose := func(name string, timeout time.Duration) string {
		cfg := Defaults()
		cfg.Name, cfg.ProbeTimeout = name, timeout
		choice, err := Choose(t.Context(), lib, cfg, t.TempDir())
		if err != nil {
			return err.Error()
		}
		return choice.Runtime.Info().Name + ": " + choice.Reason
	}
	s.contains(choose(Auto, time.Millisecond),
		"gvisor: microVMs do not work on this host: a probe guest did not boot within 1ms")
	s.contains(choose(Auto, time.Millisecond), "within 1ms (found on")
	s.equal(choose(nodepb.Firecracker, time.Millisecond),
		"microVMs do not work on this host: a probe guest did not boot within 1ms")
	s.equal(strings.HasSuffix(choose(Auto, waitLimit), "booted a probe guest"), true)
	again := choose(Auto, waitLimit)
	s.contains(again, "firecracker: Firecracker 1.")
	s.contains(again, "booted a probe guest on")
}
