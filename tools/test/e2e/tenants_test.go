//go:build e2e

package e2e

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"skerry.dev/skerry/gateway"
	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

// A probe asks one route about another tenant's things.
type probe struct {
	w               world
	method, pattern string
	key             api.Key
}

func (p probe) ask(id, query, body string) reply {
	path := strings.Replace(p.pattern, ":id", id, 1) + query
	return p.w.http(p.method, path, body, "X-API-Key: "+p.key.Secret, "Skerry-Ignore: *")
}

// wantNotListed checks that a list shows none of the names, whatever it is filtered by.
func (p probe) wantNotListed(names []string, sandboxID string) {
	shown := p.ask("", "", "").body
	for _, query := range []string{
		"tenant=victim", "sandboxID=" + sandboxID, "name=victims-snapshot", "metadata=note%3Dvictims-note",
	} {
		shown += p.ask("", "?"+query, "").body
	}
	p.w.lacks(p.method+" "+p.pattern+shown, names...)
}

// wantUnknown checks that what is another tenant's looks like what has never existed.
func (p probe) wantUnknown(names []string) {
	const template = `{"templateID": %q, "snapshotID": %[1]q, "tenant": "victim", "timeout": 0, "value": "taken"}`
	for _, name := range names {
		if name == "victim" && !strings.HasPrefix(p.pattern, "/admin/") {
			continue
		}
		never := name[:len(name)-3] + "aaa"
		body := fmt.Sprintf(template, name)
		got := p.ask(name, "?killSandboxes=true", body)
		want := p.ask(never, "?killSandboxes=true", strings.ReplaceAll(body, name, never))
		if got.status < 400 || got.status != want.status || strings.ReplaceAll(got.body, name, never) != want.body {
			p.w.Errorf("%s %s of %s by a %s: %d %s, and of %s: %d %s",
				p.method, p.pattern, name, p.key.Scope, got.status, got.body, never, want.status, want.body)
		}
	}
}

// testEveryRoute takes its routes from the gateway, so a new one is walked too.
func testEveryRoute(w world) {
	owner, ownerKey := w.newKey("--tenant=victim", "--scope=admin", "--name=victims-key")
	b := owner.create(options{Metadata: map[string]string{"note": "victims-note"}})
	b.sh("echo intact >file")
	snapshot, err := b.Snapshot(w.Context(), skerry.SnapshotOptions{Name: "victims-snapshot"})
	w.check(err)
	secret, err := owner.client.CreateSecret(w.Context(), api.NewSecret{Name: "victims-secret", Value: "x"})
	w.check(err)
	ended := owner.create(options{})
	w.check(ended.Kill(w.Context()))
	build, err := owner.client.StartBuild(w.Context(), skerry.TemplateBuild{
		NewBuild: api.NewBuild{Name: "victims-template"}, Recipe: api.Recipe{FromTemplate: api.TemplateBase},
	})
	w.check(err)
	w.check(owner.client.FollowBuild(w.Context(), build.TemplateID, build.BuildID, nil))
	theirs := []string{
		build.TemplateID, b.SandboxID, ended.SandboxID, snapshot.SnapshotID, "victims-snapshot", secret.SecretID, secret.Name,
		ownerKey.ID, api.HashKey(ownerKey.Secret), "victim",
	}
	everything := func() (text string) {
		for _, path := range []string{
			"/sandboxes/" + b.SandboxID, "/v2/sandboxes", "/snapshots",
			"/secrets", "/templates", "/admin/keys", "/admin/tenants",
		} {
			text += w.http("GET", path, "", "X-API-Key: "+ownerKey.Secret).body
		}
		return text
	}
	before := everything()

	stranger, userKey := w.newKey("--tenant=stranger")
	_, adminKey := w.newKey("--tenant=stranger", "--scope=admin")
	own := stranger.create(options{})
	public := []string{
		"GET /healthz", "GET /readyz", "GET /openapi.json",
		"GET /.well-known/openid-configuration", "GET /.well-known/jwks.json",
		"GET /console", "GET /console/", "GET /console/static/:file",
	}
	walked := 0
	// Lists go first: the stranger's own audit log will have the names that it tries.
	isList := func(route string) bool { return strings.HasPrefix(route, "GET ") && !strings.Contains(route, ":id") }
	lists := slices.DeleteFunc(gateway.Routes(), func(route string) bool { return !isList(route) })
	for _, route := range append(lists, slices.DeleteFunc(gateway.Routes(), isList)...) {
		method, pattern, _ := strings.Cut(route, " ")
		if !slices.Contains([]string{"GET", "POST", "PUT", "PATCH", "DELETE"}, method) || slices.Contains(public, route) {
			continue
		}
		walked++
		withoutKey := w.http(method, strings.Replace(pattern, ":id", b.SandboxID, 1), "", "X-API-Key: ")
		w.equal(fmt.Sprint(route, withoutKey.status), fmt.Sprint(route, 401))
		for _, key := range []api.Key{userKey, adminKey} {
			p := probe{w, method, pattern, key}
			if isList(route) {
				p.wantNotListed(theirs, b.SandboxID)
			} else {
				p.wantUnknown(theirs)
			}
		}
	}
	w.equal(walked > 35, true)

	// Nor can they be used with a sandbox of one's own.
	for _, name := range []string{snapshot.SnapshotID, "victims-snapshot"} {
		w.refused(own.Rollback(w.Context(), name), http.StatusNotFound)
		diff := w.http("GET", "/sandboxes/"+own.SandboxID+"/diff?since="+name, "", "X-API-Key: "+userKey.Secret)
		w.equal(diff.status, http.StatusNotFound)
	}
	for _, name := range []string{secret.Name, secret.SecretID, "../victim/" + secret.Name} {
		update := api.NetworkUpdate{Egress: authorize("a.test", "${e2b.secrets."+name+"}")}
		w.refused(own.SetNetwork(w.Context(), update), http.StatusBadRequest, "does not exist")
	}
	for _, path := range []string{
		"/files?path=file", "/process.Process/List", "/filesystem.Filesystem/Stat", "/execute", "/contexts",
	} {
		status := w.http("POST", path, "{}", "X-API-Key: "+adminKey.Secret, "E2b-Sandbox-Id: "+b.SandboxID,
			"X-Access-Token: "+own.EnvdAccessToken, "E2B-Traffic-Access-Token: "+own.TrafficAccessToken).status
		w.equal(status, http.StatusForbidden)
	}
	w.equal(everything(), before)
	w.equal(b.sh("cat file"), "intact")
}

func testTenantAdmin(w world) {
	admin, _ := w.newKey("--tenant=team", "--scope=admin")
	made, err := admin.client.Admin().CreateKey(w.Context(), api.NewKey{Name: "ci"})
	w.check(err)
	w.equal(made.Tenant+" "+made.Scope, "team user")
	keys, err := admin.client.Admin().Keys(w.Context())
	w.check(err)
	w.equal(len(keys), 2)
	_, err = skerry.New(w.url(), made.Secret).Admin().CreateKey(w.Context(), api.NewKey{Scope: api.ScopeAdmin})
	w.refused(err, http.StatusForbidden, "scope is user")
	_, err = admin.client.Admin().PutTenant(w.Context(), api.Tenant{ID: "team"}) // which would lift its limits
	w.refused(err, http.StatusForbidden, "operator")
	_, err = admin.client.Admin().Status(w.Context())
	w.refused(err, http.StatusForbidden)
	w.check(admin.client.Admin().RevokeKey(w.Context(), made.ID))
	_, err = skerry.New(w.url(), made.Secret).List(w.Context())
	w.refused(err, http.StatusUnauthorized)
}

func testTenantQuotas(w world) {
	tenant, key := w.newKey("--tenant=capped")
	limit := func(flags ...string) { w.skerry(append([]string{"tenants", "set", "capped"}, flags...)...) }
	wantLimited := func(method, path, body, cause string) {
		w.Helper()
		r := w.http(method, path, body, "X-API-Key: "+key.Secret)
		w.equal(fmt.Sprint(r.status, " ", r.header.Get("Retry-After")), "429 1")
		w.contains(r.body, cause)
	}
	const create = `{"templateID": "base"}`
	limit("--max-cpus=5")
	first, second := tenant.create(options{}), tenant.create(options{})
	wantLimited("POST", "/sandboxes", create, "limit of 5 CPUs")
	_, errs := first.tryFork(1)
	w.refused(errs[0], http.StatusTooManyRequests, "5 CPUs")

	limit("--max-cpus=0", "--max-memory-mb=4096")
	wantLimited("POST", "/sandboxes", create, "limit of 4096 MB")
	second.sh("head -c 5M /dev/urandom >data")
	second.pause()
	third := tenant.create(options{})
	wantLimited("POST", "/sandboxes/"+second.SandboxID+"/connect", "", "4096 MB")
	w.check(third.Kill(w.Context()))

	limit("--max-stored-bytes=5000000")
	wantLimited("POST", "/sandboxes/"+first.SandboxID+"/snapshots", "", "5000000 stored bytes")
	wantLimited("POST", "/sandboxes/"+first.SandboxID+"/pause", "", "stored bytes")
	wantLimited("POST", "/sandboxes", `{"templateID": "base", "autoPause": true}`, "stored bytes")
	w.equal(first.sh("echo runs on"), "runs on")
	w.check(second.Kill(w.Context()))
	first.pause()
}

func testRate(w world) {
	w.skerry("tenants", "set", "hasty", "--requests-per-second=1")
	_, key := w.newKey("--tenant=hasty")
	ask := func() reply { return w.http("GET", "/regions", "", "X-API-Key: "+key.Secret) }
	w.equal(ask().status, http.StatusOK)
	w.eventually("it is refused", func() bool {
		r := ask()
		isLimited := r.status == http.StatusTooManyRequests && r.header.Get("Retry-After") == "1"
		return isLimited && strings.Contains(r.body, "1 requests a second")
	})
	w.equal(w.http("GET", "/regions", "").status, http.StatusOK)
	w.eventually("it is served again", func() bool { return ask().status == http.StatusOK })
}

func testUsageAndAudit(w world) {
	tenant, key := w.newKey("--tenant=metered", "--scope=admin")
	usage := func() api.Usage {
		rows, _, err := tenant.client.Admin().Usage(w.Context(), "")
		w.check(err)
		w.equal(len(rows), 1)
		return rows[0]
	}
	began := time.Now()
	b := tenant.create(options{})
	time.Sleep(time.Second)
	w.equal(fmt.Sprint(usage().Sandboxes, usage().CPUs, usage().MemoryMB), "1 2 2048")
	b.pause()
	paused := usage()
	most := 2*time.Since(began).Seconds() + 0.01
	isPlausible := paused.CPUSeconds >= 2 && paused.CPUSeconds <= most
	if !isPlausible || paused.GiBSeconds != paused.CPUSeconds || paused.StoredBytes == 0 {
		w.Errorf("2 CPUs and 2 GiB for 1 to %.1f s gave %+v", most/2, paused)
	}
	w.check(b.Kill(w.Context()))
	w.equal(usage(),
		api.Usage{Tenant: "metered", Region: "sjc", CPUSeconds: paused.CPUSeconds, GiBSeconds: paused.GiBSeconds})
	w.contains(w.skerry("usage"), "metered", fmt.Sprintf("%.1f", paused.CPUSeconds))

	w.refused(b.Kill(w.Context()), http.StatusNotFound)
	w.http("DELETE", "/admin/keys/"+key.Secret, "", "X-API-Key: e2b_wrong")
	var told []string
	for line := range strings.Lines(w.skerry("audit", "--tenant=metered")) {
		var e api.AuditEvent
		w.check(json.Unmarshal([]byte(line), &e))
		entry := fmt.Sprint(e.Scope, " ", e.KeyID, " ", e.Action, " ", e.Target, e.Created, e.Status)
		told = append(told, strings.NewReplacer(key.ID, "KEY", b.SandboxID, "BOX").Replace(entry))
		w.equal(e.Client, "127.0.0.1")
	}
	w.equal(strings.Join(told, "\n"), `operator  POST /admin/keys [KEY] 201
admin KEY POST /v2/sandboxes base[BOX] 201
admin KEY POST /sandboxes/:id/pause BOX[] 204
admin KEY DELETE /sandboxes/:id BOX[] 204
admin KEY DELETE /sandboxes/:id BOX[] 404`)
	file, err := os.ReadFile(filepath.Join(w.dir, "gateway", "audit", "audit.jsonl"))
	w.check(err)
	w.contains(string(file), `"action":"DELETE /admin/keys/:id","status":401`)
	w.lacks(string(file), key.Secret)
}

// addGateway starts a second gateway, and returns its URL.
func (w world) addGateway() string {
	first := w.processes("gateway")[0]
	args, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", first.PID))
	w.check(err)
	dir := w.TempDir()
	w.skerry("credentials", "issue", "gateway", "second", "--authority", filepath.Join(w.dir, "authority"), "--dir", dir)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	w.check(err)
	defer listener.Close()
	socket, err := listener.(*net.TCPListener).File()
	w.check(err)
	defer socket.Close()
	inItsNetwork := []string{"-t", fmt.Sprint(first.PID), "-n"}
	itsCommand := strings.Split(strings.TrimRight(string(args), "\x00"), "\x00")
	cmd := exec.Command("nsenter", slices.Concat(inItsNetwork, itsCommand, []string{"--dir", dir})...)
	cmd.ExtraFiles = []*os.File{socket}
	w.check(cmd.Start())
	w.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	return "http://" + listener.Addr().String()
}

func testRevocation(w world) {
	other := w.addGateway()
	spared, sparedKey := w.newKey()
	doomed, doomedKey := w.newKey()
	running := doomed.create(options{})
	paused := doomed.create(options{})
	far := doomed.create(options{Location: jakarta})
	child := running.fork(1)[0]
	kept := spared.create(options{})
	paused.pause()
	statusAtOther := func(key api.Key) int {
		_, err := skerry.New(other, key.Secret).Regions(w.Context())
		return skerry.StatusOf(err)
	}
	w.eventually("the other gateway knows the keys", func() bool { return statusAtOther(doomedKey) == 0 })

	// That gateway has never seen the sandbox, and has to ask the regions.
	kept.sh("echo found >file")
	resp, err := http.Get(other + signedPath(kept, "file"))
	w.check(err)
	resp.Body.Close()
	w.equal(resp.StatusCode, http.StatusOK)

	w.signal(syscall.SIGSTOP, "sin-")
	w.skerry("keys", "revoke", sparedKey.ID)
	w.skerry("keys", "revoke", doomedKey.ID, "--kill-sandboxes")
	w.eventually("the other gateway refuses them", func() bool {
		return statusAtOther(sparedKey)+statusAtOther(doomedKey) == 2*http.StatusUnauthorized
	})
	w.contains(w.http("GET", "/files?signature=v1_wrong", "").body, "region sin is unavailable", "49983-ID.DOMAIN")
	w.equal(kept.sh("echo valid"), "valid")
	w.eventually("the others are killed", func() bool { return slices.Equal(w.listed(), idsOf(kept)) })
	_, err = child.trySh("true")
	w.contains(fmt.Sprint(err), "502")

	w.signal(syscall.SIGCONT, "sin-")
	w.eventually("the region that was away kills its own", func() bool {
		_, err := w.client.Get(w.Context(), far.SandboxID)
		return err != nil && strings.Contains(err.Error(), "key that made it was revoked")
	})
	w.equal(w.http("DELETE", "/sandboxes/"+kept.SandboxID, "").status, http.StatusNoContent)
	w.awaitHealthy("sin")
}

func signedPath(b box, path string) string {
	sum := sha256.Sum256([]byte(path + ":read::" + b.EnvdAccessToken))
	return "/files?path=" + path + "&signature=v1_" + base64.RawStdEncoding.EncodeToString(sum[:])
}
