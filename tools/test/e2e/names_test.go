//go:build e2e

package e2e

import (
	"net/http"
	"strings"
	"sync"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

// testNames needs the regions sjc and fra. The simulation has what happens to names when things fail.
func testNames(w world) {
	w, key := w.newKey("--tenant=namer")
	// With room for only one in each region, creates that each started a sandbox would be refused.
	w.skerry("tenants", "set", "namer", "--max-sandboxes=1")
	asNamer := "X-API-Key: " + key.Secret

	boxes, errs := make([]box, 6), make([]error, 6)
	var creating sync.WaitGroup
	for i := range boxes {
		opts := options{Name: "My_agent", Location: []string{seattle, paris}[i%2], Env: map[string]string{"A": "1"}}
		creating.Go(func() { boxes[i], errs[i] = w.tryCreate(opts) })
	}
	creating.Wait()
	b, made := boxes[0], 0
	for i, other := range boxes {
		w.check(errs[i])
		w.equal(other.SandboxID, b.SandboxID)
		if !other.Existed {
			made++
		}
	}
	w.equal(made, 1)
	w.equal(w.listed(), idsOf(b))

	b.sh("echo kept >file")
	elsewhere := map[string]string{"sjc": "fra", "fra": "sjc"}[b.Region]
	w.equal(w.http("POST", "/sandboxes/My_agent/migrate", `{"region": "`+elsewhere+`"}`, asNamer).status, http.StatusOK)
	b.pause()
	for cause, opts := range map[string]options{
		"more of the network": {Offline: true},
		"skerry.regions":      {Metadata: map[string]string{api.MetadataRegions: elsewhere}},
		"envVars":             {Env: map[string]string{"A": "2"}},
		"made from base":      {Template: api.TemplateInterpreter},
	} {
		opts.Name = "My_agent"
		_, err := w.tryCreate(opts)
		w.refused(err, http.StatusConflict, cause, b.SandboxID)
	}
	w.contains(w.http("GET", "/console/api/sandboxes/My_agent", "", asNamer).body, `"state":"paused"`)
	again := w.create(options{Name: "My_agent"})
	w.equal(again.Region, elsewhere)
	w.equal(again.sh("cat file"), "kept")
	w.contains(w.http("GET", "/sandboxes/metrics?sandbox_ids=My_agent", "", asNamer).body, "My_agent")

	stranger, _ := w.newKey("--tenant=other-namer")
	_, err := stranger.client.Get(w.Context(), "My_agent")
	w.refused(err, http.StatusNotFound)
	theirs, second := stranger.create(options{Name: "My_agent"}), stranger.create(options{Name: "second"})
	w.equal(theirs.sh("cat file || true"), "cat: file: No such file or directory")
	testCallsByName(b, second)

	for _, bad := range []string{"a b", "a.b", "-a", strings.Repeat("a", 58), "metrics", b.SandboxID} {
		_, err := w.tryCreate(options{Name: bad})
		w.refused(err, http.StatusBadRequest, api.MetadataName)
	}
	w.check(w.client.Kill(w.Context(), "My_agent"))
	_, err = w.client.Connect(w.Context(), "My_agent", skerry.ConnectOptions{})
	w.refused(err, http.StatusNotFound)
	w.equal(w.create(options{Name: "My_agent", Offline: true}).Existed, false)
}

func testCallsByName(b, other box) {
	read := func(headers ...string) int { return b.w.http("GET", "/files?path=file", "", headers...).status }
	const byName = "E2b-Sandbox-Id: My_agent"
	b.w.equal(read(byName, "X-Access-Token: "+b.EnvdAccessToken), http.StatusOK)
	b.w.equal(read("Host: 49983-my_agent.localhost", "X-Access-Token: "+b.EnvdAccessToken), http.StatusOK)
	b.w.equal(read(byName), http.StatusBadGateway)
	b.w.equal(read(byName, "X-Access-Token: "+other.EnvdAccessToken), http.StatusUnauthorized)
	b.w.equal(read(byName, "E2B-Traffic-Access-Token: "+b.TrafficAccessToken), http.StatusUnauthorized)
	_, mac, _ := strings.Cut(other.EnvdAccessToken, ".")
	b.w.equal(read(byName, "X-Access-Token: "+b.SandboxID+"."+mac), http.StatusBadGateway)
}

func testNamesInCommands(w world) {
	id := w.skerry("sandbox", "create", "--template=base", "--name=by-command")
	defer w.skerry("sandbox", "kill", "by-command")
	w.equal(w.skerry("sandbox", "create", "--template=base", "--name=by-command"), id)
	w.equal(w.invoke("echo ran", "sandbox", "cp", "-", "by-command:tool"), invocation{})
	// This runs in the sandbox that has the name, and must leave it alive.
	script := w.putFile(w.TempDir(), "script.sh", "sh ~/tool")
	w.equal(w.invoke("", "run", "-t", "base", "-m", "skerry.name=by-command", script).stdout, "ran\n")
	w.equal(w.invoke("", "sandbox", "exec", "by-command", "sh", "tool").stdout, "ran\n")
}
