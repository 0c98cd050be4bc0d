//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
)

// newSecret returns a secret's value.
func (w world) newSecret(name string) string {
	value := "value-" + ids.Random()
	_, err := w.client.CreateSecret(w.Context(), api.NewSecret{Name: name, Value: value})
	w.check(err)
	w.atEnd(func(ctx context.Context) error { return w.client.DeleteSecret(ctx, name) })
	return value
}

// authorize takes hosts and values in turn.
func authorize(pairs ...string) api.Egress {
	rules := map[string][]api.Rule{}
	for i := 0; i < len(pairs); i += 2 {
		rules[pairs[i]] = []api.Rule{{Transform: api.Transform{Headers: map[string]string{"authorization": pairs[i+1]}}}}
	}
	return api.Egress{Rules: rules}
}

func with(egress api.Egress) options { return options{Network: api.Network{Egress: egress}} }

func testInjection(w online) {
	value := w.newSecret("Token")
	const bearer = "Bearer ${e2b.secrets.token}"
	b := w.create(with(authorize("api.test", bearer, "forged.test", bearer,
		"*.wild.test", "wide", "*.deep.wild.test", "deep")))
	b.get("-H 'Authorization: mine' -H 'Connection: Authorization' --http1.1 https://api.test/one")
	b.get("https://api.test:8443/two https://a.wild.test https://a.deep.wild.test https://wild.test")
	w.contains(w.net.take()+"\n", "https api.test/one Bearer "+value, "https api.test:8443/two Bearer "+value,
		"https a.wild.test/ wide", "https a.deep.wild.test/ deep", "https wild.test/ \n")

	w.contains(b.get("http://api.test http://api.test:443 https://neighbour.test"), "api.test at", "neighbour.test at")
	w.contains(b.get("-H 'Host: neighbour.test' https://api.test"), "names another host")
	w.contains(b.get("--http1.1 --request-target https://neighbour.test/ https://api.test"), "names another host")
	w.contains(b.get("-H 'Host: api.test' https://neighbour.test"), "api.test at")
	w.contains(b.get("-X TRACE https://api.test"), "this method is not sent")
	w.contains(b.get("-k https://forged.test"), "could not pass", "certificate")
	w.lacks(w.net.take(), value, "https forged")

	w.equal(b.get("--resolve api.test:443:"+evilAddr+" https://api.test"), "api.test at "+sharedAddr+":443")
	b.get("-L https://api.test/redirect")
	w.contains(w.net.take()+"\n", "https other.test/landed \n")
	const issuer = "-so /dev/null -w '%{certs}' https://"
	w.contains(b.get(issuer+"api.test"), "Skerry node")
	w.lacks(b.get(issuer+"neighbour.test"), "Skerry")

	// A rule allows nothing by itself.
	onlyOther := authorize("api.test", bearer)
	onlyOther.AllowOut = []string{"other.test"}
	b.setNetwork(onlyOther)
	w.contains(b.get("--resolve api.test:443:"+sharedAddr+" https://api.test"), "access denied")

	b.setNetwork(authorize("api.test", bearer))
	child := b.fork(1)[0]
	_, err := w.client.UpdateSecret(w.Context(), "token", "rotated\n")
	w.check(err)
	w.net.take()
	b.get("https://api.test/parent")
	child.get("https://api.test/child")
	w.contains(w.net.take(), "/parent Bearer rotated", "/child Bearer rotated")
	w.check(w.client.DeleteSecret(w.Context(), "token"))
	w.contains(b.get("https://api.test"), `secret "token" has been deleted`)
	w.lacks(w.net.take(), "https")
}

func testSecretsAndTools(w online) {
	value := w.newSecret("git")
	b := w.create(with(authorize("api.test", "Bearer ${e2b.secrets.git}", "mirror.test", "literal")))
	w.equal(b.sh(`git clone -q https://api.test/repo.git && cd repo &&
		head -c 2000000 /dev/urandom >more && git add more &&
		git -c user.name=test -c user.email=test@example.test commit -qm more &&
		git push -q origin HEAD:pushed && git fsck && cat README`), "cloned")
	sum := b.sh("seq 200000 | gzip >body; sha256sum <body | cut -c-64")
	for _, version := range []string{"--http1.1", "--http2"} {
		w.equal(b.get(version+" -H 'Content-Encoding: gzip' --data-binary @body 'https://api.test/sum?a=1;b=%zz'"),
			sum+" gzip a=1;b=%zz")
		w.equal(b.get(version+" https://api.test/noise?2000000 | sha256sum"), noiseSum(2_000_000))
		const events = " -N https://api.test/events | (read -r first; echo $first; curl -s other.test/next; grep data)"
		w.equal(b.get(version+events), "data: first\ndata: second")
	}
	w.equal(b.sh(`python3 -c 'import urllib.request as r; print(r.urlopen("https://api.test/python").status)'`), "200")
	w.equal(b.sh(`python3 -c 'import socket, ssl
tls = ssl.create_default_context().wrap_socket(socket.create_connection(("api.test", 443)), server_hostname="api.test")
for s in tls, socket.create_connection(("api.test", 80)):
    s.sendall(b"GET /socket HTTP/1.1\r\nHost: api.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
    s.recv(999)
    s.sendall(b"\x81\x02hi")
    print(s.recv(99)[2:])'`), "b'hi'\nb'hi'")
	w.contains(w.net.take(), "/python Bearer "+value, "/socket Bearer "+value)
	if runtime != nodepb.Firecracker { // these take many minutes under emulation
		w.equal(b.sh(`node -e 'fetch("https://api.test/node").then(r => console.log(r.status))'`), "200")
		w.equal(b.sh("pip install -qi https://mirror.test/simple tiny && python3 -c 'import tiny'"), "from pip")
		w.contains(w.net.take(), "/node Bearer "+value, ".whl literal")
	}
}

func testSecretsStayOutside(w online) {
	value := w.newSecret("kept")
	literal := "literal-" + ids.Random()
	b := w.create(with(authorize("api.test", "${e2b.secrets.kept}", "other.test", literal)))
	b.get("https://api.test https://other.test")
	w.contains(w.net.take(), value, literal)
	b.snapshot() // its node's copy is neither compressed nor encrypted
	b.setNetwork(authorize("api.test", "${e2b.secrets.kept}", "other.test", literal))

	shown := w.skerry("audit") + w.skerry("sandbox", "egress", b.SandboxID, "--json")
	for _, path := range []string{"/sandboxes/" + b.SandboxID, "/v2/sandboxes", "/secrets", "/secrets/kept"} {
		shown += w.http(http.MethodGet, path, "").body
	}
	w.contains(shown, "${e2b.secrets.kept}", api.Redacted)
	w.lacks(shown, value, literal)
	read := 0
	for _, path := range filesUnder(w.dir) {
		// The rest are the templates, the images and the runtime, which are older than the secret.
		info, err := os.Lstat(path)
		if err != nil || !info.Mode().IsRegular() || info.Size() > 256<<20 || isOfPart.MatchString(path) ||
			strings.Contains(path, "/runtimes/") || strings.Contains(path, "/snapshots/") ||
			strings.Contains(path, "/packs/_templates/") {
			continue
		}
		data, _ := os.ReadFile(path)
		read += len(data)
		if bytes.Contains(data, []byte(value)) || bytes.Contains(data, []byte(literal)) {
			w.Errorf("%s holds a secret", path)
		}
	}
	w.equal(read > 1<<20, true)
}

func testOwnProxy(w online) {
	user, password, _ := strings.Cut(proxyLogin, ":")
	egress := authorize("api.test", "added")
	egress.AllowOut = []string{"api.test", otherAddr}
	egress.EgressProxy = &api.EgressProxy{
		Address:  fmt.Sprint("proxy.test:", socksPort),
		Username: user,
		Password: password,
	}
	b := w.create(with(egress))
	w.equal(*b.Network.EgressProxy, api.EgressProxy{Address: "proxy.test:1080", Username: user})
	w.contains(b.get("https://api.test "+otherAddr+" "+evilAddr), "api.test at", otherAddr+" at", "not in allowOut")
	seen := w.net.take()
	w.contains(seen, "socks api.test:443", "socks "+otherAddr+":80", "https api.test/ added")
	w.lacks(seen, evilAddr)

	egress.EgressProxy.Address = fmt.Sprint("proxy.test:", socksPort+1)
	egress.EgressProxy.TLS = &api.EgressProxyTLS{Enabled: true}
	b.setNetwork(egress)
	w.contains(b.get(otherAddr), otherAddr+" at")
	egress.EgressProxy.TLS.ServerName = "forged.test"
	b.setNetwork(egress)
	w.contains(b.get(otherAddr), "egressProxy", "certificate")
	w.net.take()

	for address, cause := range map[string]string{
		"proxy.test:9":      "refused",
		"private.test:1080": "private range",
		hostAddr + ":1080":  "the host itself",
	} {
		b.setNetwork(api.Egress{EgressProxy: &api.EgressProxy{Address: address}})
		w.contains(b.get(otherAddr), "egressProxy", cause)
	}
	w.lacks(w.net.take(), "tcp ")
}

func testNetworkSDK(w online) {
	w.javascript("js/network.test.cjs")
}
