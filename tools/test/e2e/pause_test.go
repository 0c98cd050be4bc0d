//go:build e2e

package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

const startSleep = "setsid sleep 600 >/dev/null 2>&1 & until pgrep sleep; do :; done"

// TestState is about pauses, forks and rollbacks, in a region of two nodes.
func TestState(t *testing.T) {
	t.Parallel()
	w := startWorld(t, "--regions=1", "--nodes=2", "--pool=0",
		"--node-memory-mb=1500", "--node-grace=5s", "--frozen-for=1h")
	for _, test := range []struct {
		name string
		run  func(world)
	}{
		{"pause and resume", testPause},
		{"the files alone", testFilesOnly},
		{"on timeout, and on traffic", testAutoPause},
		{"retention", testRetention},
		{"quotas", testQuotas},
		{"calls that meet a pause", testCallsDuringPauses},
		{"a broken connection", testReattach},
		{"fork", testFork},
		{"rollback and diff", testRollback},
		{"rewinds and forks of steps", testRewindsAndForksOfSteps},
		{"a fork that spills over", testForkSpills},
		{"paused on a dead node", testDeadNode},
		{"a corrupt chunk", testCorruptChunk},
		{"layers that arrive late, or never", testLateLayers},
		{"a store that is full or gone", testBrokenStore},
		{"a crash halfway", testCrashHalfway},
		{"random calls", testRandomCalls},
	} {
		w.run(test.name, test.run)
	}
	w.awaitNothingSaved("sjc")
}

func testPause(w world) {
	b := w.create(options{Template: api.TemplateInterpreter, Env: map[string]string{"A": "set"}})
	b.python("x = 42")
	b.sh("echo kept >file; " + startSleep)
	for _, bypass := range []bool{false, true} {
		b.pause()
		w.equal(b.state(), api.StatePaused)
		w.contains(w.http("GET", "/v2/sandboxes?state=paused", "").body, b.SandboxID, `"pauseMode":"full"`)
		w.equal(w.http("GET", "/v2/sandboxes?state=running", "").body+w.http("GET", "/sandboxes", "").body, "[]\n[]\n")
		w.refused(b.tryPause(), http.StatusConflict, "already")
		w.refused(b.SetTimeout(w.Context(), time.Hour), http.StatusConflict, "paused")
		_, err := b.tryPython("x")
		w.refused(err, http.StatusBadGateway, "paused")

		resumed, err := b.tryResume(skerry.ConnectOptions{BypassPool: bypass, Timeout: time.Hour})
		w.check(err)
		w.equal(resumed.FromPool, !bypass)
		w.equal(time.Until(resumed.EndAt).Round(time.Minute), time.Hour)
		w.equal(b.python("x")+" "+b.sh("echo $A $E2B_SANDBOX_ID; cat file; pgrep -c sleep"),
			"42 set "+b.SandboxID+"\nkept\n1")
	}

	path := "/sandboxes/" + b.SandboxID
	for _, step := range []struct {
		route, body string
		status      int
	}{
		{"/connect", `{"timeout": 60}`, 200}, {"/resume", "", 409}, {"/pause", `{"memory": "no"}`, 400},
		{"/pause", `{"requireHealthyGuest": true}`, 204},
		{"/connect", `{"timeout": -1}`, 400}, {"/connect", `{"memoryMB": 512}`, 501},
		{"/resume", "", 201}, {"/pause", "", 204}, {"/connect", `{"timeout": 60}`, 201},
		{"/fork", `{"count": 0}`, 400}, {"/fork", `{"count": 101}`, 400}, {"/fork", `{"timeout": 0}`, 400},
		{"/rollback", "", 400}, {"/rollback", `{"snapshotID": "none"}`, 404},
	} {
		if r := w.http("POST", path+step.route, step.body); r.status != step.status {
			w.Errorf("%+v gave %d: %s", step, r.status, r.body)
		}
	}
	b.pause()
	w.check(b.Kill(w.Context()))
	_, err := b.tryResume(skerry.ConnectOptions{})
	w.refused(err, http.StatusNotFound)
}

func testFilesOnly(w world) {
	b := w.create(options{Template: api.TemplateInterpreter, Env: map[string]string{"A": "set"}, AutoResume: true})
	dirty := func() {
		b.python("x = 42")
		b.sh("echo line >>file; " + startSleep)
	}
	const look = "echo $A; wc -l <file; pgrep -c sleep"

	dirty()
	added, err := b.Pause(w.Context(), skerry.PauseOptions{FilesOnly: true})
	w.check(err)
	w.equal(added < 1<<20, true) // most of it is the bundle of roots, which the store may have already
	_, err = b.tryPython("1")
	w.refused(err, http.StatusBadGateway, "paused") // traffic does not wake it without its memory
	w.equal(b.resume().sh(look)+" "+b.python("'x' in dir()"), "set\n1\n0 False")

	dirty()
	snapshot, err := b.Snapshot(w.Context(), skerry.SnapshotOptions{FilesOnly: true})
	w.check(err)
	w.equal(snapshot.Mode+" "+w.create(options{Template: snapshot.SnapshotID}).sh(look), "filesystem set\n2\n0")
	w.check(w.client.DeleteSnapshot(w.Context(), snapshot.SnapshotID))
	w.equal(b.sh(look), "set\n2\n1")

	b.pause()
	_, err = b.tryResume(skerry.ConnectOptions{Reboot: true})
	w.check(err)
	w.equal(b.sh(look), "set\n2\n0")
}

func testAutoPause(w world) {
	sleeper := w.create(options{Timeout: time.Second, AutoPause: true})
	waker := w.create(options{AutoPause: true, AutoResume: true})
	w.equal(waker.Lifecycle, "{pause true}")
	waker.sh("echo kept >/dev/shm/file")
	w.check(waker.SetTimeout(w.Context(), time.Second))
	w.eventually("both are paused", func() bool { return sleeper.state()+waker.state() == "pausedpaused" })

	_, err := sleeper.tryPython("1")
	w.refused(err, http.StatusBadGateway, "paused")
	id := api.HeaderSandboxID + ": " + waker.SandboxID
	w.equal(w.http("GET", "/health", "", id).status, http.StatusBadGateway)
	w.equal(w.http("GET", "/files?path=x", "", id, api.HeaderAccessToken+": wrong").status, http.StatusUnauthorized)
	w.equal(waker.state(), api.StatePaused)

	var callers sync.WaitGroup
	for range 5 {
		callers.Go(func() {
			if output, err := waker.trySh("cat /dev/shm/file"); output != "kept" {
				w.Errorf("got %q, %v", output, err)
			}
		})
	}
	callers.Wait()

	// The gateway's route is now stale, and a large body has to reach the new copy whole.
	w.check(waker.SetTimeout(w.Context(), 0))
	w.eventually("it is paused again", func() bool { return waker.state() == api.StatePaused })
	r := w.http("POST", "/files?path=large", strings.Repeat("x", 5<<20), id,
		api.HeaderAccessToken+": "+waker.EnvdAccessToken, "Content-Type: application/octet-stream")
	w.contains(r.body, "/home/user/large")
	w.equal(waker.sh("wc -c <large"), 5<<20)

	for _, body := range []string{
		`"autoPauseMemory": false`,
		`"autoPause": true, "autoPauseMemory": false, "autoResume": {"enabled": true}`,
		`"pausedRetentionSeconds": 0`,
	} {
		w.equal(w.http("POST", "/v2/sandboxes", `{"templateID": "base", `+body+"}").status, http.StatusBadRequest)
	}
}

func testRetention(w world) {
	dropped, kept := w.create(options{}), w.create(options{Timeout: 3 * time.Second})
	kept.pause()
	retain := func(b box, seconds string) {
		r := w.http("PUT", "/sandboxes/"+b.SandboxID+"/paused-retention", `{"pausedRetentionSeconds": `+seconds+"}")
		w.equal(r.status, http.StatusNoContent)
	}
	retain(kept, "3600")
	w.contains(w.http("GET", "/sandboxes/"+kept.SandboxID, "").body, `"pausedRetentionSeconds":3600,"expiresAt":"`)
	retain(kept, "null")
	retain(dropped, "3")
	dropped.pause()
	w.eventually("one is deleted", func() bool { return dropped.state() == gone })
	w.contains(w.http("GET", "/sandboxes/"+dropped.SandboxID, "").body, "retention")
	w.equal(kept.resume().sh("echo here"), "here")
}

func testQuotas(w world) {
	w.skerry("tenants", "set", "three", "--max-sandboxes=3")
	tenant, _ := w.newKey("--tenant", "three")
	parent := tenant.create(options{})
	children, errs := parent.tryFork(4)
	w.equal(len(children), 2)
	for _, err := range errs {
		w.refused(err, http.StatusTooManyRequests, "limit of 3")
	}
	parent.pause()
	other := tenant.create(options{})
	_, err := parent.tryResume(skerry.ConnectOptions{})
	w.refused(err, http.StatusTooManyRequests, "limit of 3")
	w.check(other.Kill(w.Context()))
	w.equal(parent.resume().sh("echo here"), "here")
}

// Each call that is acknowledged has happened once, and none that was refused has.
func testCallsDuringPauses(w world) {
	b := w.create(options{AutoResume: true})
	acknowledged, stop := make([]int, 3), make(chan struct{})
	var writers sync.WaitGroup
	for i := range acknowledged {
		writers.Go(func() {
			for ; acknowledged[i] < 10_000; acknowledged[i]++ {
				select {
				case <-stop:
					return
				default:
				}
				// A stream that a pause ends is followed to its end.
				command, err := b.Start(w.Context(), fmt.Sprintf("echo >>/dev/shm/%d", i))
				if err == nil {
					_, err = command.Wait(w.Context(), io.Discard, io.Discard)
				}
				if err != nil {
					w.Error(err)
					return
				}
			}
		})
	}
	for range 4 {
		time.Sleep(200 * time.Millisecond)
		if err := b.tryPause(); err != nil && skerry.StatusOf(err) != http.StatusConflict {
			w.Error(err)
		}
		if _, err := b.tryResume(skerry.ConnectOptions{BypassPool: true}); err != nil {
			w.Error(err)
		}
	}
	close(stop)
	writers.Wait()
	w.equal("["+b.sh("echo $(for i in 0 1 2; do wc -l </dev/shm/$i; done)")+"]", acknowledged)

	// A cell cannot be followed, so it fails for all to see.
	b.python("x = 1")
	failed := make(chan error)
	go func() {
		_, err := b.tryPython("open('began', 'w'); import time; time.sleep(600)")
		failed <- err
	}()
	b.sh("until [ -e began ]; do sleep 0.05; done")
	b.pause()
	if <-failed == nil {
		w.Error("a cell that was cut off looked finished")
	}
	w.equal(b.python("x"), "1")
}

// The server is in the sandbox itself, which has no network.
func testStaleClock(w world) {
	b := w.create(options{})
	b.python("import socket, ssl, threading")
	for _, bypass := range []bool{false, true} {
		b.pause()
		time.Sleep(2 * time.Second)
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		w.check(err)
		template := &x509.Certificate{
			SerialNumber: big.NewInt(1),
			DNSNames:     []string{"localhost"},
			NotBefore:    time.Now(),
			NotAfter:     time.Now().Add(time.Hour),
		}
		template.Subject.CommonName = "localhost"
		certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
		w.check(err)
		secret, err := x509.MarshalPKCS8PrivateKey(key)
		w.check(err)
		both := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
		both = append(both, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret})...)

		time.Sleep(time.Second) // a restore under emulation sets the clock a little late
		_, err = b.tryResume(skerry.ConnectOptions{BypassPool: bypass})
		w.check(err)
		w.equal(b.python(fmt.Sprintf(`
with open("both.pem", "w") as f: f.write(%q)
server, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
server.load_cert_chain("both.pem"); client.load_verify_locations("both.pem")
near, far = socket.socketpair()
threading.Thread(target=lambda: server.wrap_socket(far, server_side=True).recv(1)).start()
client.wrap_socket(near, server_hostname="localhost").version()`, both)), "TLSv1.3")
	}
}
