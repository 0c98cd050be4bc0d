//go:build e2e

package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
	skerry "skerry.dev/skerry/sdk/go"
)

// An online world has an internet.
type online struct {
	world
	net *internet
}

func (w online) run(name string, test func(online)) {
	w.world.run(name, func(inner world) {
		w.net.take()
		test(online{inner, w.net})
	})
}

// TestNetwork runs under both runtimes.
func TestNetwork(t *testing.T) {
	t.Parallel()
	n := newInternet(t)
	n.serveProxies()
	w := online{startWorld(t, n.flags("--regions=1", "--schedulers=1")...), n}
	w.run("tools work", testTools)
	w.run("closed ranges", testClosedRanges)
	w.run("offline", testOffline)
	w.run("a domain means that domain", testDomains)
	w.run("DNS", testDNS)
	w.run("other protocols and forged addresses", testOtherProtocols)
	w.run("a change reaches open connections", testChange)
	w.run("a policy follows its sandbox", testFollows)
	w.run("clones inherit a policy", testClonesInheritPolicy)
	w.run("a ceiling", testCeiling)
	w.run("webhooks", testWebhooks)
	w.run("webhooks are under the guard", testWebhookGuard)
	w.run("the log", testEgressLog)
	w.run("a flood of connections", testFlood)
	w.run("headers go to their host alone", testInjection)
	w.run("secrets break no tool", testSecretsAndTools)
	w.run("secrets stay outside", testSecretsStayOutside)
	w.run("skerry work", testWork)
	if runtime != nodepb.Firecracker { // the lab has no browser, and no Go compiler
		w.run("the log in the console", testEgressInTheConsole)
		w.run("an identity token becomes AWS credentials", testWebIdentity)
	}
	w.run("a sandbox's own proxy", testOwnProxy)
	if runtime != nodepb.Firecracker { // the lab's one emulated CPU cannot keep a lease
		w.run("a durable sandbox", testLeasedNetwork)
	}
	w.run("ports", testPorts)
	w.run("private ports", testPrivatePorts)
	w.run("the SDK", testNetworkSDK)
	w.run("a restarting node", testRestartingNode)
	if runtime != nodepb.Firecracker { // a worker takes too long to start under emulation
		w.run("an isolate's fetch", testFetch)
		w.run("an isolate's fetch with secrets", testFetchWithSecrets)
		w.run("an isolate's fetch after a restart", testFetchAfterARestart)
	}
}

func allowOnly(entries ...string) options {
	return options{Network: api.Network{Egress: api.Egress{AllowOut: entries}}}
}

// get returns the body, or curl's complaint.
func (b box) get(args string) string {
	b.w.Helper()
	return b.sh("curl -sS " + args)
}

func (b box) banner(host string) string {
	b.w.Helper()
	return b.sh(fmt.Sprintf("head -1 </dev/tcp/%s/%d", host, bannerPort))
}

func (b box) setNetwork(egress api.Egress) {
	b.w.Helper()
	b.w.check(b.SetNetwork(b.w.Context(), api.NetworkUpdate{Egress: egress}))
}

// egress returns the sandbox's log, one contact on a line.
func (b box) egress() string {
	b.w.Helper()
	log, err := b.w.client.EgressLog(b.w.Context(), b.SandboxID)
	b.w.check(err)
	var text strings.Builder
	for _, c := range log.Contacts {
		outcome := map[bool]string{true: "allowed", false: "refused"}[c.Allowed]
		fmt.Fprintf(&text, "%s %s@%s:%d %s: %s; %s\n", c.Protocol, c.Name, c.Address, c.Port, outcome, c.Rule, c.Problem)
	}
	return text.String()
}

func (w world) lacks(text string, parts ...string) {
	w.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			w.Fatalf("%.2000q mentions %q", text, part)
		}
	}
}

func noiseSum(size int64) string {
	sum := sha256.New()
	_, _ = io.Copy(sum, noise(size))
	return fmt.Sprintf("%x  -", sum.Sum(nil))
}

func testTools(w online) {
	b := w.create(options{})
	w.equal(b.sh("git clone -q https://mirror.test/repo.git && cat repo/README"), "cloned")
	w.equal(b.sh(`python3 -c 'import urllib.request as r; print(r.urlopen("https://other.test").status)'`), "200")
	w.equal(b.banner("other.test"), "hello from "+otherAddr+":2222")
	w.equal(b.get("http://other.test/noise?20000000 | sha256sum"), noiseSum(20_000_000))
	w.equal(b.sh("curl -s https://other.test/noise?3000000 | curl -sT - http://other.test/sum")+"  -", noiseSum(3_000_000))
	if runtime == nodepb.Firecracker {
		return // these take many minutes under emulation
	}
	w.equal(b.sh("pip install -qi https://mirror.test/simple tiny && python3 -c 'import tiny'"), "from pip")
	const npm = "npm install --silent --no-audit --registry https://mirror.test/npm/ tiny && node node_modules/tiny"
	w.equal(b.sh(npm), "from npm")
	w.contains(b.sh(`sudo sh -ec 'rm -f /etc/apt/sources.list.d/*
		echo "deb [trusted=yes] https://mirror.test/apt ./" >/etc/apt/sources.list
		apt-get update -qq; apt-get install -qq tiny'; cat /opt/tiny`), "from apt")
}

func testClosedRanges(w online) {
	service, err := net.Listen("tcp4", ":0") // on the host itself
	w.check(err)
	defer service.Close()
	go func() { _ = http.Serve(recorder{service, w.net}, nil) }()
	port := service.Addr().(*net.TCPAddr).Port
	const beside = "10.192.0.6" // the node knows a sandbox by such an address

	// Not even a sandbox's own allowlist opens them.
	for _, opts := range []options{{}, allowOnly("0.0.0.0/0", "10.0.0.0/8", "*.test", hostAddr)} {
		b := w.create(opts)
		w.contains(b.get(privateAddr), "Skerry refused", "the private range 10.0.0.0/8")
		w.contains(b.get(beside+":8000"), "the private range")
		w.contains(b.get("10.191.0.11:8000"), "the private range") // its own node
		w.contains(b.get(fmt.Sprint(hostAddr, ":", port)), "an address of the host itself")
		w.lacks(b.banner(privateAddr), "hello")
		for _, name := range []string{"private.test", "host.test", "loopback.test"} {
			w.contains(b.get(fmt.Sprint(name, ":", port)), "Could not resolve")
		}
		w.contains(b.egress(),
			"dns private.test@:0 refused: the private range", "dns loopback.test@:0 refused: the loopback range")
		w.lacks(w.net.take(), "tcp ")
		w.contains(b.get("listed.test"), listedAddr)
		w.net.take()
	}
	b := w.create(allowOnly("*.test"))
	w.contains(b.get(fmt.Sprintf("--resolve host.test:%d:%s host.test:%[1]d", port, evilAddr)),
		"an address of the host itself")
	w.lacks(w.net.take(), "tcp ")
}

func testOffline(w online) {
	b := w.create(options{Offline: true})
	w.equal(*b.AllowInternetAccess, false)
	w.contains(b.get("allowed.test"), "Could not resolve")
	w.contains(b.get(sharedAddr), "allow_internet_access: false")
	w.contains(b.get("-k https://"+sharedAddr), "curl: (35)")
	w.lacks(b.banner(sharedAddr), "hello")
	w.equal(w.net.take(), "")
}

func testDomains(w online) {
	b := w.create(allowOnly("Allowed.Test.", "*.wild.test", evilAddr+"/31"))
	w.equal(b.get("https://allowed.test http://a.b.wild.test"),
		"allowed.test at "+sharedAddr+":443\na.b.wild.test at "+otherAddr+":80")
	w.contains(b.get(evilAddr), evilAddr)
	w.contains(b.get("wild.test"), "Could not resolve")
	w.contains(b.banner("allowed.test"), "hello")
	// A client that is slow to begin is judged by its name all the same.
	const slowTLS = `python3 -c 'import socket, ssl, time
s = socket.create_connection(("allowed.test", 8443)); time.sleep(0.5)
print(ssl.create_default_context().wrap_socket(s, server_hostname="%s").version())'`
	w.equal(b.sh(fmt.Sprintf(slowTLS, "allowed.test")), "TLSv1.3")
	w.contains(b.sh(fmt.Sprintf(slowTLS, "neighbour.test")), "access denied")

	b = w.create(allowOnly("allowed.test"))
	w.net.take()
	// The address that a guest gives for the name is not dialled.
	w.equal(b.get("--resolve allowed.test:443:"+evilAddr+" https://allowed.test"), "allowed.test at "+sharedAddr+":443")
	w.equal(b.get("-H 'Host: allowed.test' "+evilAddr), "allowed.test at "+sharedAddr+":80")
	w.lacks(b.banner(evilAddr), "hello")
	// Nor are the other sites at the name's address reached.
	w.contains(b.get("-H 'Host: neighbour.test' allowed.test"), "not in allowOut")
	w.contains(b.get("--connect-to ::allowed.test: https://neighbour.test"), "access denied")
	w.contains(b.get("-k -H 'Host: neighbour.test' https://"+sharedAddr), "access denied")
	b.sh(`exec 3<>/dev/tcp/allowed.test/80; sleep 1.5
		printf ' GET /late HTTP/1.1\r\nHost: allowed.test\r\n\r\n' >&3; cat <&3`)
	w.contains(b.egress(), "tcp @"+sharedAddr+":80 refused")
	answers := b.sh(`exec 3<>/dev/tcp/allowed.test/80
		printf 'POST /one HTTP/1.1\r\nHost: allowed.test\r\nContent-Length: 2\r\n\r\nhi` +
		`GET /two HTTP/1.1\r\nHost: neighbour.test\r\n\r\n' >&3; cat <&3`)
	w.lacks(answers, "neighbour.test at")
	seen := w.net.take()
	w.contains(seen, "allowed.test/one")
	w.lacks(seen, evilAddr, "neighbour")

	b.setNetwork(api.Egress{
		DenyOut:  []string{"*.wild.test", "neighbour.test", evilAddr},
		AllowOut: []string{"good.wild.test"},
	})
	w.contains(b.get("other.test good.wild.test"), "other.test at", "good.wild.test at")
	w.contains(b.get("bad.wild.test"), "Could not resolve")
	w.contains(b.get("evil.test"), "denyOut "+evilAddr)
	w.contains(b.get("-H 'Host: neighbour.test' allowed.test"), "denyOut neighbour.test")
}

// ask sends a query of its own making, and prints the answer's code and number of records.
const ask = `ask() { python3 - "$@" <<'END'
import socket, sys
server, name, kind, tcp = sys.argv[1], sys.argv[2], int(sys.argv[3]), len(sys.argv) > 4
labels = b"".join(bytes([len(l)]) + l for l in name.encode().split(b"."))
query = b"\0\7\1\0\0\1\0\0\0\0\0\0" + labels + bytes([0, 0, kind, 0, 1])
s = socket.socket(type=socket.SOCK_STREAM if tcp else socket.SOCK_DGRAM)
s.connect((server, 53))
s.send(bytes([0, len(query)]) * tcp + query)
answer = s.recv(999)[2 * tcp:]
print(answer[3] & 15, answer[7])
END
}
`

func testDNS(w online) {
	b := w.create(allowOnly("allowed.test", resolverAddr))
	w.contains(b.sh("getent hosts allowed.test; getent hosts stolen.evil.test"), sharedAddr)
	w.equal(b.sh(ask+fmt.Sprintf(`ask %s aLLoWeD.test 16; ask %[1]s allowed.test 28 tcp
		ask %[1]s stolen.evil.test 16; ask %[1]s stolen.evil.test 1 tcp; ask %s stolen.allowed.test 1`,
		resolverAddr, evilAddr)), "0 1\n0 0\n3 0\n3 0\n3 0")
	w.equal(w.net.take(), "dns allowed.test")
	w.contains(b.egress(), "dns stolen.evil.test@:0 refused: not in allowOut")
}

func testOtherProtocols(w online) {
	b, neighbour := w.create(options{Offline: true}), w.create(options{})
	w.equal(b.sh("ip -6 route show default; ip -6 address show dev eth0"), "")
	for _, sender := range []box{b, neighbour} {
		sender.sh(fmt.Sprintf("echo hello >/dev/udp/%s/%d", evilAddr, udpPort))
		w.eventually("the datagram is logged", func() bool {
			return strings.Contains(sender.egress(), "refused: only TCP and DNS")
		})
	}
	w.equal(neighbour.sh(fmt.Sprintf(`echo 0 9999 | sudo tee /proc/sys/net/ipv4/ping_group_range >/dev/null 2>&1
python3 -c '
import select, socket
s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM, socket.IPPROTO_ICMP)
s.sendto(bytes([8, 0, 0, 0, 0, 0, 0, 1]), ("%s", 0))
print(select.select([s], [], [], 0.5)[0])'`, evilAddr)), "[]")
	// With an address by which the node knows another, it would have that one's policy.
	const forged = "10.192.0.6"
	w.equal(b.sh(fmt.Sprintf(`sudo ip address add %s/32 dev eth0 && python3 -c '
import socket
query = b"\0\7\1\0\0\1\0\0\0\0\0\0\6forged\4test\0\0\1\0\1"
s = socket.socket(type=socket.SOCK_DGRAM); s.bind(("%[1]s", 0)); s.sendto(query, ("%[2]s", 53))
s = socket.socket(); s.bind(("%[1]s", 0)); s.settimeout(1)
print(s.connect_ex(("%[2]s", 2222)) == 0)'`, forged, evilAddr)), "False")
	w.equal(w.net.take(), "")
	w.lacks(neighbour.egress(), "forged", "tcp")
}

// keepOpen leaves a process with a connection to each host. poke then tells how they are.
const keepOpen = `cat >hold.py <<'END'
import os, socket, sys
held = [socket.create_connection((host, 2222)) for host in sys.argv[1:]]
def state(s):
    try:
        s.sendall(b"x")
        return "open" if s.recv(99) else "closed"
    except OSError:
        return "reset"
[s.recv(99) for s in held]
server = socket.create_server(("127.0.0.1", 7777))
if os.fork():
    sys.exit()
while True:
    with server.accept()[0] as asker:
        asker.sendall(" ".join(map(state, held)).encode())
END
setsid python3 hold.py >/dev/null `

func (b box) poke() string {
	b.w.Helper()
	return b.sh("cat </dev/tcp/127.0.0.1/7777")
}

func testChange(w online) {
	b := w.create(options{})
	b.sh(keepOpen + "allowed.test evil.test " + otherAddr)
	w.equal(b.poke(), "open open open")
	b.setNetwork(api.Egress{AllowOut: []string{"allowed.test", otherAddr}})
	w.equal(b.poke(), "open reset open")
	w.contains(b.egress(), "tcp evil.test@"+evilAddr+":2222 refused: not in allowOut")
	w.check(b.SetNetwork(w.Context(), api.NetworkUpdate{AllowInternetAccess: new(false)}))
	w.equal(b.poke(), "reset reset reset")
	b.setNetwork(api.Egress{})
	w.contains(b.get("evil.test"), evilAddr)
}

// Its connections go through its lease, and outlast its checkpoints.
func testLeasedNetwork(w online) {
	b := w.create(durable(seattle))
	b.sh(keepOpen + "allowed.test evil.test")
	b.checkpoint()
	w.equal(b.poke(), "open open")
	w.contains(b.get("https://allowed.test"), sharedAddr)
	b.setNetwork(api.Egress{AllowOut: []string{"allowed.test"}})
	w.equal(b.poke(), "open reset")
}

// wantOnlyAllowed checks that a sandbox has the policy allowOnly("allowed.test").
func (b box) wantOnlyAllowed() {
	b.w.Helper()
	b.w.contains(b.get("allowed.test "+evilAddr), "allowed.test at", "not in allowOut")
}

func testFollows(w online) {
	b := w.create(options{})
	b.sh(keepOpen + "allowed.test")
	wideOpen := b.snapshot()
	b.setNetwork(api.Egress{AllowOut: []string{"allowed.test"}})
	child := b.fork(1)[0]
	child.wantOnlyAllowed()
	w.equal(child.Network.AllowOut, "[allowed.test]")
	// A copy cannot carry a connection on, and must not wait on it either.
	w.equal(b.poke()+", "+child.poke(), "open, reset")
	w.lacks(child.egress(), ":2222")

	b.pause()
	w.contains(b.egress(), "allowed.test@"+sharedAddr+":2222")
	b.resume().wantOnlyAllowed()
	w.equal(b.poke(), "reset")
	w.check(b.Rollback(w.Context(), wideOpen.SnapshotID))
	b.wantOnlyAllowed()

	b.pause()
	b.setNetwork(api.Egress{AllowOut: []string{evilAddr}})
	_, err := b.tryResume(skerry.ConnectOptions{BypassPool: true})
	w.check(err)
	w.contains(b.get(evilAddr+" "+sharedAddr), evilAddr+" at", "not in allowOut")
	w.contains(b.egress(), "allowed.test@"+sharedAddr+":2222")
}

func testCeiling(w online) {
	tenant, _ := w.newKey("--tenant=bounded")
	running := tenant.create(options{})
	running.sh(keepOpen + "allowed.test evil.test")
	w.skerry("tenants", "set", "bounded", "--allow-out=allowed.test,other.test")
	w.equal(running.poke(), "open reset")
	w.net.take()

	b := tenant.create(allowOnly("allowed.test", "evil.test", evilAddr))
	w.contains(b.get("allowed.test "+evilAddr), "allowed.test at", "not in the tenant's ceiling's allowOut")
	w.equal(b.sh("getent hosts evil.test other.test"), "")
	w.lacks(w.net.take(), "evil", evilAddr, "other")
	w.skerry("tenants", "set", "bounded", "--allow-out=")
	w.contains(b.get("evil.test"), evilAddr)
}

func testEgressLog(w online) {
	const work = "curl -sf https://allowed.test http://a.wild.test " + evilAddr +
		"; : </dev/tcp/allowed.test/443; head -1 </dev/tcp/other.test/2222" +
		"; curl -s nowhere.example " + privateAddr + " >/dev/null"
	b := w.create(options{})
	want := b.sh(work)
	w.contains(w.skerry("sandbox", "egress", b.SandboxID),
		"tls", "allowed.test", "open by default", "refused", "private range", "no such name")
	w.check(b.Kill(w.Context())) // the log is wanted afterwards

	var opts options
	w.check(json.Unmarshal([]byte(w.skerry("sandbox", "egress", b.SandboxID, "--suggest")), &opts.Network))
	w.equal(opts.Network.AllowOut, []string{evilAddr, "a.wild.test", "allowed.test", "other.test"})
	again := w.create(opts)
	w.equal(again.sh(work), want)
	w.contains(again.get(otherAddr), "denyOut 0.0.0.0/0")
}

func testFlood(w online) {
	b, neighbour := w.create(options{}), w.create(options{})
	w.equal(b.python(fmt.Sprintf(`
import socket
def greeted(s):
    try:
        return s.recv(99) != b""
    except OSError:
        return False
held = []
for _ in range(600):
    s = socket.socket()
    s.connect_ex((%q, %d))
    held.append(s)
sum(map(greeted, held))`, otherAddr, bannerPort)), 512)
	w.contains(b.egress(), "refused: the limit of 512 connections")
	w.contains(neighbour.get("other.test"), otherAddr)
	b.python("[s.close() for s in held]")
	w.eventually("there is room again", func() bool { return strings.Contains(b.get("other.test"), otherAddr) })
}

func testRestartingNode(w online) {
	const try = "while sleep 0.1; do curl -sm 1 %s/%s; done >/dev/null 2>&1 &"
	kept := w.create(allowOnly("allowed.test"))
	tightened := w.create(options{})
	killed := w.create(options{})
	kept.setNetwork(api.Egress{AllowOut: []string{"allowed.test", otherAddr}})
	kept.sh(keepOpen + "allowed.test")
	kept.sh(fmt.Sprintf(try+try, evilAddr, "kept", otherAddr, "kept"))
	tightened.sh(fmt.Sprintf(try, evilAddr, "tightened"))
	killed.sh(fmt.Sprintf(try, evilAddr, "killed"))
	var seen string
	awaitSeen := func(parts ...string) {
		for _, part := range parts {
			w.eventually(part+" arrives", func() bool { seen += w.net.take(); return strings.Contains(seen, part) })
		}
	}
	awaitSeen("/tightened", "/killed", otherAddr+"/kept")
	w.lacks(seen, evilAddr+"/kept")

	w.eventually("the logs are stored", func() bool {
		logs, _ := filepath.Glob(filepath.Join(w.dir, node, "machines", "*", "egress-log"))
		return len(logs) == 3
	})
	w.signal(syscall.SIGKILL, node)
	offline := api.NetworkUpdate{AllowInternetAccess: new(false)}
	w.refused(tightened.SetNetwork(w.Context(), offline), http.StatusServiceUnavailable, "on record")
	w.check(killed.Kill(w.Context()))
	w.net.take()
	seen = ""
	w.restart(node)
	awaitSeen(otherAddr + "/kept")
	w.equal(kept.poke(), "reset")
	w.contains(tightened.get(evilAddr), "allow_internet_access: false")
	if runtime != nodepb.Firecracker { // under emulation, the scheduler's word may come too late
		w.lacks(seen+w.net.take(), evilAddr)
	}

	// Without a scheduler, the last policy counts.
	w.signal(syscall.SIGKILL, node, "sjc-scheduler")
	w.net.take()
	seen = ""
	w.restart(node)
	awaitSeen(otherAddr + "/kept")
	w.contains(tightened.get(evilAddr), "allow_internet_access: false")
	w.lacks(seen+w.net.take(), evilAddr)
	w.restart("sjc-scheduler")
	w.awaitHealthy("sjc")
	w.contains(kept.egress(), "allowed.test@"+sharedAddr+":2222")
}

func TestUpstreamProxy(t *testing.T) {
	n := newInternet(t)
	n.serveProxies()
	proxy := fmt.Sprintf("--upstream-proxy=http://%s@proxy.test:%d", proxyLogin, httpProxyPort)
	w := online{startWorld(t, n.flags("--regions=1", "--schedulers=1", "--pool=0", proxy)...), n}
	b := w.create(options{})
	w.contains(b.get("https://allowed.test listed.test "+privateAddr), "allowed.test at", listedAddr, "private range")
	w.contains(b.banner("other.test"), "hello")
	seen := n.take()
	w.contains(seen, "proxy CONNECT "+sharedAddr+":443", "proxy CONNECT "+otherAddr+":2222")
	w.lacks(seen, "CONNECT 10.")

	w.stop()
	w.args = append(w.args, "--upstream-proxy-resolves")
	w.start()
	n.take()
	b = w.create(allowOnly("allowed.test"))
	w.contains(b.get("https://allowed.test http://allowed.test:80/plain other.test"), ":443", ":80", "Could not resolve")
	w.contains(b.banner("allowed.test"), "hello")
	seen = n.take()
	w.contains(seen, "proxy CONNECT allowed.test:443", "proxy GET http://allowed.test", "proxy CONNECT allowed.test:2222")
	w.lacks(seen, "dns allowed", "other")
	w.contains(w.create(inIsolate(options{})).fetch("https://api.test", "http://api.test")+n.take(),
		"api.test at", "proxy CONNECT api.test:443", "proxy GET http://api.test")

	w.stop()
	w.args = append(w.args, fmt.Sprintf("--upstream-proxy=socks5://%s@%s:%d", proxyLogin, proxyAddr, socksPort))
	w.start()
	w.contains(w.create(options{}).get("http://other.test")+n.take(), "other.test at", "socks other.test:80")
	for name, text := range w.logs() {
		w.lacks(name+text, "open-sesame")
	}
}
