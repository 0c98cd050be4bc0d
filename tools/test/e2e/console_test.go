//go:build e2e

package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

// hostile is what a user might put in any name, to be run or to mislead.
const hostile = `<img src=/planted onerror="window.planted=1"></script>` + "\u202e"

// A consoleScene is what the browser's tests find in the world.
type consoleScene struct {
	Hostile, Dir, Program string
	// TenantKey is acme's, which may use fra and sin.
	TenantKey, TenantKeyID string
	// Site, Durable and Grandchild are the default tenant's. Child has ended.
	Site, Child, Grandchild, Durable, Tenants string
}

// testConsole needs a world of three regions with no sandboxes, and one drill behind it.
func testConsole(w world) {
	w.awaitWhole()
	w.awaitHealthy("sjc")
	w.eventually("what the drill had under way has timed out", func() bool { return len(w.listed()) == 0 })
	scene := w.setConsoleScene()
	w.run("each key sees its own", func(w world) { testConsoleAccess(w, scene) })
	w.run("reports", testDrillReports)
	w.run("in Chromium", func(w world) {
		w.browse(chromium, "console.test.cjs", w.url(), scene)

		events, err := w.admin.Audit(w.Context(), "acme", 1000)
		w.check(err)
		for _, action := range []string{"OPEN terminal", "GET /console/api/sandboxes/:id/terminal"} {
			if !slices.ContainsFunc(events, func(e api.AuditEvent) bool {
				isOperators := e.Action == action && e.Scope == api.ScopeOperator
				return isOperators && e.Target == scene.Tenants && e.Status == http.StatusSwitchingProtocols
			}) {
				w.Errorf("the tenant's audit log lacks the operator's %q: %+v", action, events)
			}
		}
	})
}

func (w world) setConsoleScene() consoleScene {
	key, err := w.admin.CreateKey(w.Context(), api.NewKey{Tenant: "acme"})
	w.check(err)
	_, err = w.admin.PutTenant(w.Context(), api.Tenant{ID: "acme", Regions: []string{"fra", "sin"}})
	w.check(err)
	tenants, err := skerry.New(w.url(), key.Secret).Create(w.Context(), options{
		Template: api.TemplateBase,
		Metadata: map[string]string{api.MetadataRegions: "fra"},
		Timeout:  time.Hour,
	})
	w.check(err)
	w.atEnd(tenants.Kill)

	site := w.create(options{Timeout: time.Hour, Offline: true, Metadata: map[string]string{hostile: hostile}})
	fork := func(parent *skerry.Sandbox) *skerry.Sandbox {
		children, err := parent.Fork(w.Context(), 1, time.Hour)
		w.check(err)
		w.check(children[0].Err)
		w.atEnd(children[0].Kill)
		return children[0].Sandbox
	}
	child := fork(site.Sandbox)
	grandchild := fork(child)
	w.check(child.Kill(w.Context()))
	site.sh("! getent hosts refused.test")
	w.check(site.WriteFile(w.Context(), "/tmp/site/index.html",
		[]byte(`<title>theirs</title><script>window.ran = true</script>`)))
	w.check(site.WriteFile(w.Context(), "/tmp/site/planted.js", []byte(`window.planted = 1`)))
	site.sh("cd /tmp/site && ln -s . console && (setsid python3 -m http.server 8000 >/dev/null 2>&1 &)")

	durable := w.create(options{
		Timeout:  time.Hour,
		Location: jakarta,
		Metadata: map[string]string{api.MetadataDurable: "1h"},
	})
	_, err = durable.Migrate(w.Context(), "fra")
	w.check(err)
	return consoleScene{
		Hostile:     hostile,
		Dir:         w.dir,
		Program:     program,
		TenantKey:   key.Secret,
		TenantKeyID: key.ID,
		Site:        site.SandboxID,
		Child:       child.SandboxID,
		Grandchild:  grandchild.SandboxID,
		Durable:     durable.SandboxID,
		Tenants:     tenants.SandboxID,
	}
}

// askConsole returns the status and the body of a GET.
func (w world) askConsole(key, path string) (int, string) {
	w.Helper()
	req, err := http.NewRequestWithContext(w.Context(), http.MethodGet, w.url()+path, nil)
	w.check(err)
	req.Header.Set(api.HeaderAPIKey, key)
	resp, err := http.DefaultClient.Do(req)
	w.check(err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	w.check(err)
	return resp.StatusCode, string(body)
}

func testConsoleAccess(w world, scene consoleScene) {
	const list = "/console/api/sandboxes"
	operator := w.env["SKERRY_ADMIN_KEY"]
	site := list + "/" + scene.Site
	want := func(key, path string, status int) string {
		w.Helper()
		got, body := w.askConsole(key, path)
		if got != status || strings.Contains(body, "AccessToken") {
			w.Errorf("GET %s: got %d, want %d and no token: %s", path, got, status, body)
		}
		return body
	}
	for _, part := range []string{"", "/metrics", "/egress", "/events", "/logs"} {
		want("", site+part, http.StatusUnauthorized)
		want(scene.TenantKey, site+part, http.StatusNotFound)
		want(scene.TenantKey, site+part+"?tenant=default", http.StatusForbidden)
		want(operator, site+part, http.StatusBadRequest)
		want(operator, site+part+"?tenant=default", http.StatusOK)
	}
	for _, part := range []string{"/timeline", "/timeline/1", "/timeline/1/diff"} {
		want("", site+part, http.StatusUnauthorized)
		want(scene.TenantKey, site+part, http.StatusNotFound)
		want(scene.TenantKey, site+part+"?tenant=default", http.StatusForbidden)
	}
	forked := w.http("POST", site+"/fork?tenant=default", `{"step": 0}`, "X-API-Key: "+scene.TenantKey)
	w.equal(forked.status, http.StatusForbidden)
	want("", site+"/terminal", http.StatusUnauthorized)
	want(scene.TenantKey, site+"/terminal?tenant=default", http.StatusForbidden)
	want(scene.TenantKey, list+"?tenant=default", http.StatusForbidden)
	want(scene.TenantKey, list+"?region=sjc", http.StatusBadRequest)
	w.contains(want(scene.TenantKey, "/admin/drills", http.StatusForbidden), "SKERRY_ADMIN_KEY")
	want(operator, list+"?search=%ff", http.StatusBadRequest)
	for _, path := range []string{"/console/api/overview", "/console/api/trends", list} {
		want("", path, http.StatusUnauthorized)
		body := want(scene.TenantKey, path, http.StatusOK)
		if !strings.Contains(body, "fra") || strings.Contains(body, "sjc") || strings.Contains(body, "fra-") {
			w.Errorf("GET %s should show a tenant its regions, and none of their processes: %s", path, body)
		}
	}

	// One at a time, so that every step crosses a page.
	found := func(key string, query url.Values) (ids []string) {
		query.Set("limit", "1")
		for range 10 {
			var page api.SandboxPage
			w.check(json.Unmarshal([]byte(want(key, list+"?"+query.Encode(), http.StatusOK)), &page))
			for _, s := range page.Sandboxes {
				ids = append(ids, s.SandboxID)
			}
			query.Set("nextToken", page.NextToken)
			if page.NextToken == "" {
				break
			}
		}
		return ids
	}
	w.equal(found(operator, url.Values{"search": {"BASE"}}),
		[]string{scene.Durable, scene.Grandchild, scene.Site, scene.Tenants})
	w.equal(found(operator, url.Values{"search": {"onerror="}}), []string{scene.Grandchild, scene.Site})
	w.equal(found(operator, url.Values{"founder": {scene.Site}}), []string{scene.Grandchild, scene.Site})
	w.equal(found(operator, url.Values{"founder": {scene.Child}}), []string{scene.Grandchild})
	w.equal(found(operator, url.Values{"search": {"base acme"}}), []string{scene.Tenants})
	w.equal(found(operator, url.Values{"durable": {"true"}, "region": {"FRA"}}), []string{scene.Durable})
	w.equal(found(operator, url.Values{"state": {"paused"}}), []string{})
	w.equal(found(scene.TenantKey, url.Values{}), []string{scene.Tenants})
	w.equal(found(scene.TenantKey, url.Values{"founder": {scene.Site}}), []string{})
}

func testDrillReports(w world) {
	reports, err := w.admin.Drills(w.Context())
	w.check(err)
	w.equal(len(reports), 1)
	report, err := w.admin.Drill(w.Context(), reports[0].ID)
	w.check(err)
	w.equal(report.Name == api.FaultNodeLoss && report.Passed && len(report.Load) > 0 && len(report.Canaries) == 2, true)

	again, err := w.admin.AddDrill(w.Context(), report)
	w.check(err)
	w.equal(again.ID, report.ID)
	report.Format++
	_, err = w.admin.AddDrill(w.Context(), report)
	w.refused(err, http.StatusBadRequest, "format 2")

	_, err = w.admin.AddDrill(w.Context(), api.Drill{
		Format:   api.DrillFormat,
		Name:     hostile,
		Region:   hostile,
		Fault:    hostile,
		Began:    time.Now(),
		Checks:   []api.DrillCheck{{What: hostile}},
		Timeline: []api.DrillMoment{{What: hostile}},
		Canaries: []api.DrillCanary{{Name: hostile, SandboxID: hostile, Region: hostile}},
	})
	w.check(err)
}
