//go:build e2e

package e2e

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"syscall"

	"skerry.dev/skerry/proto/api"
)

func inIsolate(opts options) options {
	opts.Template = api.TemplateIsolateJS
	return opts
}

// fetchCell prints the body that a call of fetch with those arguments gives, or its error.
const fetchCell = `console.log(await fetch(%s).then(answer => answer.text()).catch(String))`

// fetch returns the bodies of some URLs, or their errors.
func (b box) fetch(urls ...string) (text string) {
	b.w.Helper()
	for _, url := range urls {
		text += b.fetchWith(fmt.Sprintf("%q", url))
	}
	return text
}

func (b box) fetchWith(arguments string) string {
	b.w.Helper()
	result, err := b.tryPython(fmt.Sprintf(fetchCell, arguments))
	b.w.check(err)
	b.w.equal(result.Error, "")
	return result.Stdout
}

func testFetch(w online) {
	b := w.create(inIsolate(options{}))
	w.contains(b.fetch("http://other.test", "https://allowed.test:8443", "http://listed.test"),
		"other.test at", "allowed.test:8443 at", listedAddr)
	w.contains(b.fetchWith(`"https://other.test/sum?a=1", {method: "POST", body: new Uint8Array(1 << 20)}`),
		fmt.Sprintf("%x  a=1", sha256.Sum256(make([]byte, 1<<20))))
	w.contains(b.fetch("https://forged.test"), "TypeError", "certificate")
	w.net.take()
	w.contains(b.fetch("http://"+privateAddr), "TypeError", "the private range")
	w.contains(b.fetch("http://private.test"), "the private range")
	w.lacks(w.net.take(), "tcp ")

	// A change cuts a request whose answer has begun.
	cut := make(chan string)
	go func() {
		result, err := b.tryPython(fmt.Sprintf(fetchCell, `"https://other.test/events"`))
		cut <- fmt.Sprint(result.Stdout, err)
	}()
	w.eventually("the request arrives", func() bool { return strings.Contains(w.net.take(), "/events") })
	b.setNetwork(api.Egress{AllowOut: []string{"allowed.test"}})
	w.contains(<-cut, "TypeError: fetch failed: the sandbox's network policy has changed")

	child := b.fork(1)[0]
	b.pause()
	for _, b := range []box{b.resume(), child} {
		w.contains(b.fetch("http://allowed.test"), "allowed.test at")
		w.contains(b.fetch("https://allowed.test/redirect"), "request to other.test", "not in allowOut")
	}
	w.lacks(w.net.take(), "other.test")
	w.contains(b.egress(), "tls allowed.test@"+sharedAddr+":8443 allowed", "tls other.test@:443 refused: not in allowOut")
}

func testFetchWithSecrets(w online) {
	value := w.newSecret("fetched")
	egress := authorize("api.test", "Bearer ${e2b.secrets.fetched}")
	b := w.create(withTimeline(inIsolate(with(egress)))).forgottenAtEnd()
	b.fetchWith(`"https://api.test/redirect", {headers: {authorization: "mine"}}`)
	b.fetch("http://api.test/plain")
	w.contains(w.net.take()+"\n",
		"https api.test/redirect Bearer "+value, "https other.test/landed \n", "http api.test/plain \n")
	b.route("GET", "/timeline/1", "").want(w.world, http.StatusOK, `"name":"api.test"`, `"name":"other.test"`)
	w.contains(b.fetch("https://api.test/headers"), value) // this host echoes it
	b.route("GET", "/timeline/3", "").want(w.world, http.StatusOK, "Bearer [redacted]")

	user, password, _ := strings.Cut(proxyLogin, ":")
	address := fmt.Sprint("proxy.test:", socksPort)
	egress.EgressProxy = &api.EgressProxy{Address: address, Username: user, Password: password}
	b.setNetwork(egress)
	w.contains(b.fetch("https://api.test/proxied")+w.net.take(), "socks api.test:443", "/proxied Bearer "+value)
}

func testFetchAfterARestart(w online) {
	b := w.create(inIsolate(options{}))
	b.setNetwork(api.Egress{AllowOut: []string{"allowed.test"}})
	w.signal(syscall.SIGKILL, node)
	w.restart(node)
	w.eventually("the node answers", func() bool { _, err := b.tryPython("1"); return err == nil })
	w.contains(b.fetch("https://allowed.test", "https://other.test"), "allowed.test at", "not in allowOut")
}
