//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/test/fakegpu"
)

const (
	gpuNode    = "sjc-node-1"
	gpuMetrics = "127.0.0.1:9391"
)

var otherGPU = map[string]string{"/dev/nvidia1": "/dev/nvidia3", "/dev/nvidia3": "/dev/nvidia1"}

// TestGPUs runs the real nvproxy, on devices that answer no call of the driver's. sjc has two, and fra one.
func TestGPUs(t *testing.T) {
	long(t)
	if runtime != nodepb.GVisor {
		t.Skip("NOT run, since a microVM has no GPUs")
	}
	t.Parallel()
	host := fakegpu.New(t)
	host.ListFor(gpuNode, fakegpu.Driver, fakegpu.Device{Minor: 3}, fakegpu.Device{Minor: 1})
	host.List(fakegpu.Driver, fakegpu.Device{Minor: 2})
	w := launchWorld(t, &deployment{wrap: host.Enter}, "dev", "--listen=127.0.0.1:0", "--pool=0", "--regions=2",
		"--schedulers=1", "--gpus=all", "--metrics-listen="+gpuMetrics)

	w.run("a_sandbox_has_only_its_own", testGPUsInside)
	w.run("the_nearest_free_one_is_taken", testGPUPlacement)
	w.run("what_needs_a_snapshot_is_refused", testGPURefusals)
	w.run("a_start_command_has_them", testGPUStartCommand)
	w.run("tenants_are_limited", testGPUQuotas)
	w.run("they_stay_held_through_a_restart", testGPURestart)
	w.run("a_drain_waits_and_a_shutdown_ends", testGPUDrain)
	w.run("an_unsupported_driver_is_named", func(w world) { testGPUDriver(w, host) })
}

func withGPUs(count int) options { return options{GPUs: uint32(count)} }

func (w world) freeGPUs(region string) string {
	gpus := w.region(region).Nodes[0].GPUs
	return fmt.Sprint(gpus.Free, " of ", gpus.Total)
}

// gpu returns the one device that a sandbox can open.
func (b box) gpu() string {
	b.w.Helper()
	device := b.awaitAnswer("nvidia-smi")
	if otherGPU[device] == "" {
		b.w.Fatalf("got %q, want one of sjc's devices", device)
	}
	return device
}

func testGPUsInside(w world) {
	b := w.create(options{GPUs: 1, Template: api.TemplateInterpreter, Env: map[string]string{"MINE": "kept"}})
	w.equal(b.sh("sudo nvidia-smi; echo $MINE"), b.gpu()+"\nkept")
	w.equal(b.sh("true </dev/nvidiactl && true </dev/nvidia-uvm && echo opened"), "opened")
	w.equal(b.python("import ctypes; ctypes.CDLL('libcuda.so.1').fake_driver()"), "42")
	w.contains(b.sh("/sbin/ldconfig -p | grep libcuda.so.1"), "/usr/local/nvidia/lib64/")
	w.contains(b.sh("sudo touch /usr/local/nvidia/lib64/mine"), "Read-only")
	b.sh("echo >made")
	w.equal(b.diff(""), "[added made]")

	open := func(b box, device string) string {
		const script = "sudo mknod /dev/made%[1]s c 195 %[1]s && (true </dev/made%[1]s) && echo opened"
		return b.sh(fmt.Sprintf(script, strings.TrimPrefix(device, "/dev/nvidia")))
	}
	w.equal(open(b, b.gpu()), "opened")
	w.contains(open(b, otherGPU[b.gpu()]), "No such file")
	plain := w.create(options{})
	w.contains(open(plain, b.gpu()), "No such device")
	w.equal(plain.sh("ls /dev /usr/local /usr/local/bin /proc/driver 2>/dev/null | grep -c nvidia"), "0")
}

func testGPUPlacement(w world) {
	both := w.create(withGPUs(2))
	w.equal(both.Region+" "+both.sh("nvidia-smi"), "sjc /dev/nvidia1\n/dev/nvidia3")
	far := w.create(withGPUs(1))
	w.equal(far.Region+" "+far.sh("nvidia-smi"), "fra /dev/nvidia2")
	_, err := w.tryCreate(withGPUs(1))
	w.refused(err, http.StatusServiceUnavailable, "sjc", "fra", "whose GPUs are taken")
	_, err = w.tryCreate(withGPUs(3))
	w.refused(err, http.StatusServiceUnavailable, "fewer than 3 GPUs")
	w.contains(w.skerry("status"), "FREE GPUS", "0 of 2", fakegpu.Driver, fakegpu.Model)
	w.contains(w.scrape(gpuMetrics), "skerry_node_gpus{", `state="taken"} 2`)
	w.equal(w.create(options{Metadata: map[string]string{api.MetadataGPUs: " 0 "}}).Region, "sjc")

	both.kill()
	w.equal(w.create(withGPUs(2)).Region, "sjc") // at once, though the last one's processes may not be gone
}

func testGPURefusals(w world) {
	snapshot := w.create(options{}).snapshot().SnapshotID
	for _, test := range [][3]string{
		{`"base"`, `"many"`, "whole number"},
		{`"base"`, `"-1"`, "whole number"},
		{`"base", "autoPause": true`, `"1"`, "autoPause cannot go with"},
		{`"base"`, `"1", "skerry.durable": "10s"`, "skerry.durable cannot go with"},
		{`"base"`, `"1", "skerry.timeline": "on"`, "skerry.timeline cannot go with"},
		{`"isolate-js"`, `"1"`, "an isolate has no GPUs"},
		{strconv.Quote(snapshot), `"1"`, "clone cannot have GPUs"},
	} {
		body := fmt.Sprintf(`{"templateID": %s, "metadata": {"skerry.gpus": %s}}`, test[0], test[1])
		r := w.http("POST", "/sandboxes", body)
		w.contains(r.body, test[2])
		w.equal(r.status, http.StatusBadRequest)
	}

	b := w.create(options{GPUs: 1, Name: "trainer"})
	for route, body := range map[string]string{
		"pause": "", "fork": "", "snapshots": "", "migrate": `{"region": "fra"}`,
		"rollback": fmt.Sprintf(`{"snapshotID": %q}`, snapshot),
	} {
		r := w.http("POST", "/sandboxes/"+b.SandboxID+"/"+route, body)
		w.contains(r.body, "a sandbox that has GPUs cannot")
		w.equal(r.status, http.StatusNotImplemented) // E2B's SDKs take a pause's 409 for success
	}
	b.gpu()
	w.equal(w.create(options{GPUs: 1, Name: "trainer"}).SandboxID, b.SandboxID)
	_, err := w.tryCreate(options{GPUs: 2, Name: "trainer"})
	w.refused(err, http.StatusConflict, api.MetadataGPUs)
}

func testGPUStartCommand(w world) {
	w.build("server", "--from=base", "--start-cmd=ls /dev/nvidia[0-9] >/tmp/seen; touch /tmp/up; sleep infinity",
		"--ready-cmd=test -e /tmp/up")
	b := w.create(options{GPUs: 1, Template: "server"})
	w.equal(b.sh("cat /tmp/seen; pgrep -c -x sleep"), b.gpu()+"\n1")
}

func testGPUQuotas(w world) {
	tenant, _ := w.newKey("--tenant=lab")
	w.skerry("tenants", "set", "lab", "--max-gpus=1")
	tenant.create(withGPUs(1))
	_, err := tenant.tryCreate(withGPUs(1))
	w.refused(err, http.StatusTooManyRequests, "limit of 1 GPUs")
	tenant.create(options{})
	usage, _, err := w.admin.Usage(w.Context(), "lab")
	w.check(err)
	w.equal(fmt.Sprint(usage[0].GPUs, usage[0].GPUSeconds > 0), "1 true")

	w.skerry("tenants", "set", "lab", "--no-gpus")
	w.eventually("the tenant may have none", func() bool {
		_, err := tenant.tryCreate(withGPUs(1))
		return skerry.StatusOf(err) == http.StatusForbidden
	})
}

func testGPURestart(w world) {
	first := w.create(withGPUs(1))
	device := first.gpu()
	w.signal(syscall.SIGKILL, gpuNode)
	w.restart(gpuNode)
	w.equal(first.gpu(), device)
	w.skerry("wait")
	w.equal(w.freeGPUs("sjc"), "1 of 2")
	w.equal(w.create(withGPUs(1)).gpu(), otherGPU[device])
	first.kill()
	w.equal(w.create(withGPUs(1)).gpu(), device)
}

func testGPUDrain(w world) {
	b := w.create(withGPUs(1))
	w.check(w.admin.DrainNode(w.Context(), gpuNode, true))
	w.eventually("it is stuck", func() bool { return w.region("sjc").Stuck[b.SandboxID] != "" })
	w.contains(w.region("sjc").Stuck[b.SandboxID], "it has GPUs")
	b.gpu()
	w.check(w.admin.DrainNode(w.Context(), gpuNode, false))
	w.awaitHealthy("sjc")

	plain := w.create(options{})
	plain.sh("echo kept >file")
	w.reboot(gpuNode)
	w.equal(plain.awaitAnswer("cat file"), "kept")
	_, err := w.client.Get(w.Context(), b.SandboxID)
	w.refused(err, http.StatusNotFound, "its host shut down")
	w.eventually("both are free", func() bool { return w.freeGPUs("sjc") == "2 of 2" })
}

func testGPUDriver(w world, host *fakegpu.Host) {
	doctor := func() string {
		cmd := w.command(w.Context(), program, "doctor", "--gpus=all")
		host.Enter(cmd)
		output, _ := cmd.CombinedOutput() // which says how it went
		return string(output)
	}
	w.contains(doctor(), "1 of "+fakegpu.Model, "--gpus needs it")

	const refusal = "gVisor does not support NVIDIA's driver 550.1.2"
	host.List("550.1.2", fakegpu.Device{Minor: 2})
	w.contains(doctor(), "FAIL", refusal)
	inFra := options{GPUs: 1, Metadata: map[string]string{api.MetadataRegions: "fra"}}
	for range 2 { // the node finds out, and then its leader knows
		_, err := w.tryCreate(inFra)
		w.refused(err, http.StatusServiceUnavailable, refusal)
	}
	w.contains(w.skerry("status"), refusal)
	host.List(fakegpu.Driver, fakegpu.Device{Minor: 2})
	w.eventually("it is in service again", func() bool { return w.freeGPUs("fra") == "1 of 1" })
}
