//go:build e2e

package e2e

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

func TestAPI(t *testing.T) {
	t.Parallel()
	w := startWorld(t, "--regions=1")
	w.run("bad input", testBadInput)
	w.run("keys", testKeys)
	w.run("tenants", testTenants)
	w.run("every route keeps tenants apart", testEveryRoute)
	w.run("a tenant's admin", testTenantAdmin)
	w.run("quotas", testTenantQuotas)
	w.run("a request rate", testRate)
	w.run("usage and audit", testUsageAndAudit)
	w.run("tokens", testTokens)
	w.run("timeouts", testTimeouts)
}

func testBadInput(w world) {
	b := w.create(options{})
	before := w.http("GET", "/sandboxes/"+b.SandboxID, "").body
	const base = `{"templateID": "base"`
	admin := "X-API-Key: " + w.env["SKERRY_ADMIN_KEY"]
	own := "/sandboxes/" + b.SandboxID
	network := "PUT " + own + "/network"
	rule := func(header string) string {
		return `{"rules": {"a.test": [{"transform": {"headers": {` + header + `}}}]}}`
	}
	for _, c := range []struct {
		route, body, header string
		status              int
		cause               string
	}{
		{"POST /v2/sandboxes", `{"templateID": `, "", 400, "not valid JSON"},
		{"POST /v2/sandboxes", `[]`, "", 400, "JSON object"},
		{"POST /v2/sandboxes", ``, "", 400, "templateID is required"},
		{"POST /v2/sandboxes", `{"templateID": "nope"}`, "", 404, `"nope"`},
		{"POST /v2/sandboxes", "{\"templateID\": \"\xff\"}", "", 400, "UTF-8"},
		{"POST /v2/sandboxes", base + `, "timeout": -1}`, "", 400, "timeout"},
		{"POST /v2/sandboxes", base + `, "timeout": "60"}`, "", 400, "timeout"},
		{"POST /v2/sandboxes", base + `, "timeout": 99999999999999999}`, "", 400, "timeout"},
		{"POST /v2/sandboxes", base + `, "envVars": {"A=B": ""}}`, "", 400, "envVars"},
		{"POST /v2/sandboxes", base + `, "metadata": {"a": 1}}`, "", 400, "metadata"},
		{"POST /v2/sandboxes", base + `, "metadata": {"a": "` + strings.Repeat("x", 20000) + `"}}`,
			"", 400, "metadata is too large"},
		{"POST /v2/sandboxes", base + `, "x": "` + strings.Repeat("x", 5<<20) + `"}`, "", 413, "too large"},
		{"POST /v2/sandboxes", base + `, "metadata": {"skerry.regions": "mars"}}`, "", 400, "mars"},
		{"POST /v2/sandboxes", base + `, "metadata": {"skerry.region": "sjc"}}`, "", 400, "reserved"},
		{"POST /v2/sandboxes", base + `, "memoryMB": 64}`, "", 400, "memory in MB"},
		{"POST /v2/sandboxes", base + `, "volumeMounts": [{}]}`, "", 400, "volumeMounts"},
		{"POST /v2/sandboxes", base + `}`, "Skerry-Location: 91,0", 400, "off the globe"},
		{"POST /v2/sandboxes", base + `}`, "Skerry-Location: NaN,0", 400, "Skerry-Location"},
		{"POST /v2/sandboxes", base + `}`, "Skerry-Location: Paris", 400, "LAT,LON"},
		{"POST /v2/sandboxes", base + `}`, "Idempotency-Key: " + strings.Repeat("k", 256), 400, "Idempotency-Key"},
		{"POST /v2/sandboxes", base + `}`, "X-API-Key: ", 401, "no API key"},
		{"POST /v2/sandboxes", base + `}`, "X-API-Key: e2b_0", 401, "wrong or revoked"},
		{"POST /v2/sandboxes", base + `}`, admin, 401, "wrong or revoked"},
		{"GET /v2/sandboxes?limit=0", "", "", 400, "limit"},
		{"GET /v2/sandboxes?nextToken=x", "", "", 400, "nextToken"},
		{"GET /v2/sandboxes?state=asleep", "", "", 400, "state"},
		{"GET /sandboxes/nope", "", "", 404, "nope"},
		{"GET /sandboxes/%ff%00", "", "", 404, "not found"},
		{"DELETE /sandboxes/sjc" + strings.Repeat("a", 20), "", "", 404, "not found"},
		{"POST /sandboxes/" + b.SandboxID + "/timeout", `{}`, "", 400, "timeout"},
		{"POST /v2/sandboxes", base + `, "gpu": 1}`, "", 501, `field "gpu"`},
		{"POST /v2/sandboxes", base + `, "gpu": 1, "fast": false, "timeout": -1}`, "Skerry-Ignore: tpu, gpu", 400, "timeout"},
		{"POST /v2/sandboxes", base + `, "allow_internet": false}`, "", 501, "allow_internet"},
		{"POST /v2/sandboxes", base + `, "mcp": {}}`, "", 501, "mcp option"},
		{"POST /v2/sandboxes", `{"templateID": "mcp-gateway", "mcp": {}}`, "Publisher: e2b", 501, "mcp option"},
		{"POST " + own + "/connect", `{"later": true}`, "", 501, "later"},
		{"POST " + own + "/pause", `{"later": true}`, "", 501, "later"},
		{"POST " + own + "/fork", `{"later": true}`, "", 501, "later"},
		{"POST " + own + "/fork", "", "Idempotency-Key: a", 501, "Idempotency-Key"},
		{"POST " + own + "/refreshes", `{"duration": -1}`, "", 400, "duration"},
		{"GET " + own + "/metrics?start=2&end=1", "", "", 400, "before"},
		{"GET " + own + "/metrics?start=1800000000000", "", "", 400, "seconds"},
		{"GET /v2" + own + "/logs?level=loud", "", "", 400, "level"},
		{"GET /sandboxes/metrics", "", "", 400, "sandbox_ids"},
		{"GET /v2/sandboxes?owner=ada", "", "", 501, `parameter "owner"`},
		{"GET /v2/sandboxes?metadata=a%3D1%26a%3D2", "", "", 400, "more than once"},
		{"GET /unstable" + own + "/record", "", "", 501, "route"},
		{"GET /teams", "", "", 501, "route"},
		{"GET /envs", "", "E2b-Sandbox-Id: " + b.SandboxID, 501, "route"},
		{"PUT /admin/tenants/a", `{"maxSandbox": 1}`, admin, 400, "maxSandbox"},
		{"GET /nowhere", "", "", 404, "no route"},
		{"GET /files", "", "", 400, "E2b-Sandbox-Id"},
		{"POST /v2/sandboxes", base + `, "network": {"deny_out": ["0.0.0.0/0"]}}`, "", 501, `"network.deny_out"`},
		{"POST /v2/sandboxes", base + `, "network": {"denyOut": "0.0.0.0/0"}}`, "", 400, "denyOut"},
		{"POST /v2/sandboxes", base + `, "network": {"allowOut": ["https://a.test"]}}`, "", 400, "no scheme"},
		{"POST /v2/sandboxes", base + `, "network": {"dnsServers": ["192.0.2.1"]}}`, "", 501, "dnsServers"},
		{"POST /v2/sandboxes", base + `, "network": {"httpsPorts": [49983]}}`, "", 400, "httpsPorts"},
		{"POST /v2/sandboxes", base + `, "network": {"maskRequestHost": "a\r\nb"}}`, "", 400, "maskRequestHost"},
		{"POST /v2/sandboxes",
			base + `, "iam": {"tokens": {"a": {"audience": "b", "tokenType": "SAML"}}}}`, "", 400, "JWT-SVID"},
		{network, `{"denyOut": ["1.2.3.999"]}`, "", 400, "1.2.3.999"},
		{network, `{"allowPublicTraffic": false}`, "", 501, "allowPublicTraffic"},
		{network, `{"egressProxy": {"address": "proxy.test"}}`, "", 400, "HOST:PORT"},
		{network, `{"rules": {"*": []}}`, "", 400, "not a domain"},
		{network, `{"rules": {"a.test": [], "A.test": []}}`, "", 400, "twice"},
		{network, rule(`"Host": "b.test"`), "", 400, "not a header"},
		{network, rule(`"A": "b\nC: d"`), "", 400, "control character"},
		{network, rule(`"A": "[redacted]"`), "", 400, "send its value again"},
		{network, rule(`"A": "${e2b.secret.a}"`), "", 400, "a placeholder is"},
		{network, rule(`"A": "${e2b.secrets.a}"`), "", 400, "does not exist"},
		{network, rule(`"A": "${e2b.identity.tokens.a}"`), "", 400, "iam"},
		{"POST /secrets", `{"name": "a/b", "value": "c"}`, "", 400, "name"},
		{"POST /secrets", `{"name": "a"}`, "", 400, "value"},
		{"POST /secrets/nope", `{"value": "c"}`, "", 404, "nope"},
		{"GET /files?signature=x&signature_expiration=soon", "", "", 400, "Unix time"},
		{"GET /files?signature=x&path=" + strings.Repeat("p", 2000), "", "", 400, "49983-ID.DOMAIN"},
		{"GET /admin/keys", "", "", 403, "admin key"},
		{"POST /admin/keys", `{"scope": "root"}`, admin, 400, "scope"},
		{"PUT /admin/tenants/a", `{"allowOut": ["a b"]}`, admin, 400, "allowOut"},
		{"POST /admin/keys", `{"tenant": "../x"}`, admin, 400, "tenant name"},
		{"POST /admin/keys", `{"key": "password"}`, admin, 400, "hex"},
		{"DELETE /admin/keys/%ff", "", admin, 400, "key name"},
		{"DELETE /admin/keys/nope", "", admin, 404, "nope"},
		{"PUT /admin/templates/base", `{"cpuCount": 0}`, admin, 400, "CPU count"},
	} {
		method, path, _ := strings.Cut(c.route, " ")
		r := w.http(method, path, c.body, strings.FieldsFunc(c.header, func(rune) bool { return false })...)
		var refusal api.Error
		isRefusal := json.Unmarshal([]byte(r.body), &refusal) == nil && r.status == c.status && refusal.Code == c.status
		if !isRefusal || !strings.Contains(refusal.Message, c.cause) {
			w.Errorf("%s %.80q %.40q: got %d %.300s, want %d about %q",
				c.route, c.body, c.header, r.status, r.body, c.status, c.cause)
		}
	}
	w.equal(w.listed(), idsOf(b))
	w.equal(w.http("GET", "/sandboxes/"+b.SandboxID, "").body, before)
	w.awaitSandboxes("sjc", 1)
}

// newKey returns the world as the holder of a new key sees it.
func (w world) newKey(flags ...string) (world, api.Key) {
	var key api.Key
	w.check(json.Unmarshal([]byte(w.skerry(append([]string{"keys", "create", "--json"}, flags...)...)), &key))
	other := *w.deployment
	other.client = skerry.New(w.url(), key.Secret)
	return world{w.T, &other}, key
}

func testKeys(w world) {
	holder, key := w.newKey("--name", "ci\x1b[2J")
	b := holder.create(options{Env: map[string]string{"PASSWORD": "correct horse"}})
	list := w.skerry("keys", "list")
	w.contains(list, key.ID, `"ci\x1b[2J"`, key.Hint)
	if strings.Contains(list+w.skerry("keys", "list", "--json"), key.Secret) {
		w.Error("the list shows a secret")
	}
	w.check(filepath.WalkDir(w.dir, func(path string, entry fs.DirEntry, _ error) error {
		if strings.Contains(path, "-node-") || !entry.Type().IsRegular() || entry.Name() == "env" {
			return nil
		}
		data, _ := os.ReadFile(path) // a temporary file may be gone
		for _, secret := range []string{key.Secret, w.env["E2B_API_KEY"], b.EnvdAccessToken, "correct horse"} {
			if bytes.Contains(data, []byte(secret)) {
				w.Errorf("%s holds %q", path, secret)
			}
		}
		return nil
	}))
	w.check(b.Kill(w.Context()))

	w.skerry("keys", "revoke", key.ID)
	_, err := holder.tryCreate(options{})
	w.refused(err, http.StatusUnauthorized, "revoked")

	holder, leaked := w.newKey()
	w.skerry("keys", "revoke", leaked.Secret)
	_, err = holder.tryCreate(options{})
	w.refused(err, http.StatusUnauthorized, "revoked")
}

func testTenants(w world) {
	w.skerry("tenants", "set", "guest", "--max-sandboxes=2")
	guest, key := w.newKey("--tenant", "guest")
	mine := w.create(options{IdempotencyKey: "same"})
	first, second := guest.create(options{IdempotencyKey: "same"}), guest.create(options{})
	w.equal(w.listed(), idsOf(mine))
	w.equal(guest.listed(), idsOf(first, second))
	for _, route := range []string{"GET ", "DELETE ", "POST /connect", "POST /timeout"} {
		method, suffix, _ := strings.Cut(route, " ")
		r := w.http(method, "/sandboxes/"+mine.SandboxID+suffix, `{"timeout": 0}`, "X-API-Key: "+key.Secret)
		w.equal(r.status, http.StatusNotFound)
	}
	w.equal(mine.sh("echo unharmed"), "unharmed")

	_, err := guest.tryCreate(options{})
	w.refused(err, http.StatusTooManyRequests, "limit of 2")
	w.check(second.Kill(w.Context()))
	guest.create(options{})
}

func testTokens(w world) {
	b, other := w.create(options{}), w.create(options{})
	call := func(method, path string, headers ...string) int {
		return w.http(method, path, "", append(headers, "E2b-Sandbox-Id: "+b.SandboxID)...).status
	}
	const file = "/files?path=/etc/hostname"
	w.equal(call("GET", file, "X-Access-Token: "+b.EnvdAccessToken), http.StatusOK)
	w.equal(call("GET", file), http.StatusUnauthorized) // the API key is no token
	w.equal(call("GET", file, "X-Access-Token: "+other.EnvdAccessToken), http.StatusUnauthorized)
	w.equal(call("GET", file, "X-Access-Token: "+b.TrafficAccessToken), http.StatusUnauthorized)
	w.equal(call("POST", "/execute", "E2B-Traffic-Access-Token: "+b.TrafficAccessToken), http.StatusUnauthorized)
	w.equal(call("GET", "/contexts"), http.StatusForbidden)
	w.equal(call("GET", "/contexts", "E2B-Traffic-Access-Token: "+b.TrafficAccessToken), http.StatusOK)
	w.equal(call("GET", "/health"), http.StatusNoContent)
	for _, path := range []string{"/skerry.guest.v1.Control/Refresh", "/contexts/../skerry.guest.v1.Control/Refresh"} {
		w.equal(call("POST", path, "X-Access-Token: "+b.EnvdAccessToken), http.StatusNotFound)
	}

	w.check(b.Kill(w.Context()))
	w.equal(call("GET", "/health"), http.StatusBadGateway)
	w.equal(call("GET", file, "X-Access-Token: "+b.EnvdAccessToken), http.StatusBadGateway)
	w.refused(b.Kill(w.Context()), http.StatusNotFound)
}

func testTimeouts(w world) {
	extended := w.create(options{Timeout: 8 * time.Second})
	shortened := w.create(options{Timeout: time.Hour})
	w.check(extended.SetTimeout(w.Context(), time.Hour))
	// A connect only ever extends the timeout.
	w.equal(w.http("POST", "/v2/sandboxes/"+extended.SandboxID+"/connect", `{"timeout": 1}`).status, http.StatusOK)
	w.check(shortened.SetTimeout(w.Context(), time.Second))
	expiring := w.create(options{Timeout: 8 * time.Second})
	w.equal(expiring.EndAt.Sub(expiring.StartedAt) >= 8*time.Second, true)

	// A call in flight fails; it does not end as if it were done.
	if output, err := expiring.trySh("echo begun; sleep 600"); err == nil || output != "begun" {
		w.Fatalf("a command in an expired sandbox gave %q, %v", output, err)
	}
	w.equal(time.Now().Before(expiring.EndAt), false)
	w.equal(w.listed(), idsOf(extended))
	w.awaitSandboxes("sjc", 1)
}
