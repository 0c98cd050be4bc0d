//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"skerry.dev/skerry/gateway/certs/certstest"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/tools/server/monitor/collectortest"
)

// The tests have a namespace of their own, and no other uses these addresses.
const (
	worldMetrics  = "127.0.94.1:9464"
	serverMetrics = "127.0.94.2:9464"
)

// A watched world has its metrics served, its logs in JSON, and a collector.
type watched struct {
	world
	collector *collectortest.Collector
}

func TestMonitoring(t *testing.T) {
	t.Parallel()
	collector := collectortest.Start(t)
	w := startWorld(t, "--regions=2", "--schedulers=1", "--metrics-listen="+worldMetrics,
		"--otlp-endpoint="+collector.URL, "--log-format=json", "--log-level=debug")
	run := func(name string, test func(watched)) {
		w.run(name, func(w world) { test(watched{w, collector}) })
	}
	run("one ID in every log", testRequestIDs)
	run("labels are few", testBoundedLabels)
	run("counts", testCounts)
	run("all that is named is exported", testNamedMetrics)
	run("a dead region", testWatchingAFailure)
	run("no secrets", testNoSecrets)
}

// linesOf returns what each process has logged of a request, as "ROUTE CODE" in order.
func (w watched) linesOf(id string) map[string][]string {
	found := map[string][]string{}
	for _, text := range w.logs() {
		for line := range strings.Lines(text) {
			var entry struct {
				Process, Route, Code string
				RequestID            string `json:"request_id"`
			}
			if !strings.HasSuffix(line, "\n") { // it is being written
				continue
			}
			if err := json.Unmarshal([]byte(line), &entry); err != nil {
				w.Fatalf("a line is not JSON: %s", line)
			}
			if entry.RequestID == id {
				found[entry.Process] = append(found[entry.Process], entry.Route+" "+entry.Code)
			}
		}
	}
	return found
}

func (w watched) awaitLines(id string, want map[string]string) {
	w.Helper()
	for process, line := range want {
		w.eventually(fmt.Sprintf("%s has logged %q for %s", process, line, id), func() bool {
			return slices.Contains(w.linesOf(id)[process], line)
		})
	}
}

// ancestry returns the spans from a trace's root to its first that has the name.
func (w watched) ancestry(trace, name string) (path []string) {
	spans := slices.DeleteFunc(w.collector.Spans(), func(s collectortest.Span) bool { return s.Trace != trace })
	for i := slices.IndexFunc(spans, func(s collectortest.Span) bool { return s.Name == name }); i >= 0; {
		span := spans[i]
		path = slices.Insert(path, 0, span.Attributes["service.name"]+": "+span.Name)
		i = slices.IndexFunc(spans, func(s collectortest.Span) bool { return s.ID == span.Parent })
	}
	return path
}

func testRequestIDs(w watched) {
	const trace = "4bf92f3577b34da6a3ce929d0e0e4736"
	made := w.http("POST", "/v2/sandboxes", `{"templateID":"base"}`,
		"X-Request-Id: my-create-1", "Traceparent: 00-"+trace+"-00f067aa0ba902b7-01")
	var sandbox struct{ SandboxID, EnvdAccessToken string }
	w.check(json.Unmarshal([]byte(made.body), &sandbox))
	w.equal(made.header.Get(api.HeaderRequestID), "my-create-1")
	w.awaitLines("my-create-1", map[string]string{
		"gateway":         "POST /v2/sandboxes 201",
		"sjc-scheduler-1": "Create ok",
		"sjc-node-1":      "place done",
	})
	w.contains(w.skerry("audit"), `"requestID":"my-create-1"`)

	// Those that are made for the client, also in place of one that is not fit for a log.
	idOf := func(r reply) string {
		id := r.header.Get(api.HeaderRequestID)
		w.equal(regexp.MustCompile(`^[a-z2-7]{20}$`).MatchString(id), true)
		return id
	}
	path := "/sandboxes/" + sandbox.SandboxID
	inside := []string{"E2b-Sandbox-Id: " + sandbox.SandboxID, "X-Access-Token: " + sandbox.EnvdAccessToken}
	w.awaitLines(idOf(w.http("GET", "/files?path=/etc/hostname", "", append(inside, `X-Request-Id: a" level=ERROR`)...)),
		map[string]string{"gateway": "GET /files 200", "sjc-node-1": "GET /files 200"})
	w.awaitLines(idOf(w.http("POST", path+"/migrate", `{"region":"fra"}`)), map[string]string{
		"gateway": "POST /sandboxes/:id/migrate 200", "sjc-scheduler-1": "Migrate ok", "sjc-node-1": "pause done",
		"fra-scheduler-1": "Receive ok", "fra-node-1": "receive done",
	})
	w.awaitLines(idOf(w.http("DELETE", path, "")), map[string]string{
		"gateway":         "DELETE /sandboxes/:id 204",
		"fra-scheduler-1": "Delete ok",
		"fra-node-1":      "stop done",
	})
	w.awaitLines(idOf(w.http("GET", path, "", "X-API-Key: wrong")), map[string]string{"gateway": "GET /sandboxes/:id 401"})

	want := []string{
		"skerry-gateway: POST /v2/sandboxes", "skerry-gateway: call scheduler",
		"skerry-scheduler: Create", "skerry-scheduler: send to node", "skerry-node: place",
	}
	w.eventually("the create's trace is whole", func() bool { return slices.Equal(w.ancestry(trace, "place"), want) })
}

func (w world) scrape(address string) string {
	w.Helper()
	resp, err := http.Get("http://" + address + "/metrics")
	w.check(err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	w.check(err)
	return string(text)
}

// metric sums the series of that name which have all the labels, as in `state="running"`.
func (w watched) metric(name string, labels ...string) (sum float64) {
	for line := range strings.Lines(w.scrape(worldMetrics)) {
		isMissing := func(label string) bool { return !strings.Contains(line, label) }
		if strings.HasPrefix(line, name+"{") && !slices.ContainsFunc(labels, isMissing) {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			w.check(err)
			sum += value
		}
	}
	return sum
}

func (w watched) awaitMetric(want float64, name string, labels ...string) {
	w.Helper()
	w.eventually(fmt.Sprint(name, labels, " is ", want), func() bool {
		time.Sleep(100 * time.Millisecond) // a scrape is not free
		return w.metric(name, labels...) == want
	})
}

func testBoundedLabels(w watched) {
	b := w.create(options{})
	for _, request := range []string{
		"GET /chosen", "CHOSEN /sandboxes", "GET /sandboxes/chosen",
		"GET /templates/chosen", "DELETE /contexts/chosen", "GET /process.Process/chosen",
	} {
		method, path, _ := strings.Cut(request, " ")
		w.http(method, path, "", "E2b-Sandbox-Id: "+b.SandboxID, "X-Access-Token: "+b.EnvdAccessToken)
	}
	b.visit(8123, "/chosen")
	text := w.scrape(worldMetrics)
	w.contains(text, `route="GET /sandboxes/:id"`, `route="DELETE /contexts/:id"`, `route="other"`, `route="port"`)
	w.lacks(strings.ToLower(text), "chosen", b.SandboxID, "8123\"")
}

func testCounts(w watched) {
	misses := w.metric("skerry_creates_total", `outcome="created"`, `region="sjc"`, `pool="miss"`)
	b := w.create(options{BypassPool: true, Metadata: map[string]string{api.MetadataDurable: "1h"}, Offline: true})
	w.equal(w.metric("skerry_creates_total", `outcome="created"`, `region="sjc"`, `pool="miss"`), misses+1)
	w.equal(w.http("POST", "/sandboxes", `{"templateID":"none"}`).status, http.StatusNotFound)
	w.equal(w.metric("skerry_creates_total", `outcome="refused"`), 1)

	w.awaitMetric(1, "skerry_durable_sandboxes", `region="sjc"`, `protection="standby"`)
	w.awaitMetric(1, "skerry_replicas", `region="fra"`)
	w.awaitMetric(1, "skerry_sandboxes", `state="running"`)
	w.awaitMetric(1, "skerry_raft_leader", `group="federation"`)
	b.sh("getent hosts refused.test; true")
	for name, labels := range map[string][]string{
		"skerry_egress_attempts_total":     {`verdict="refused_by_policy"`},
		"skerry_store_seconds_count":       {`region="fra"`, `operation="put"`},
		"skerry_raft_commit_seconds_count": {`region="sjc"`, `group="region"`},
		"skerry_checkpoint_age_seconds":    {`region="sjc"`},
		"skerry_region_lease_seconds":      nil,
		"skerry_node_disk_free_bytes":      nil,
	} {
		if w.metric(name, labels...) <= 0 {
			w.Errorf("%s%s is zero", name, labels)
		}
	}
}

// A server with TLS has the one metric that a world lacks.
func testNamedMetrics(w watched) {
	leaf := certstest.NewCA(w.T).Issue(time.Hour, "localhost")
	server := startDeployment(w.T, "serve", "--listen=127.0.0.1:0", "--internal=127.0.94.2:7400", "--pool=0",
		"--metrics-listen="+serverMetrics, "--tls-cert="+leaf.CertFile, "--tls-key="+leaf.KeyFile)
	ofServer := server.scrape(serverMetrics)
	w.contains(ofServer, `role="gateway"`, `role="scheduler"`, `role="node"`)

	exported := map[string]bool{}
	metricName := regexp.MustCompile(`(?m)^(\w+)[{ ]|^# TYPE (\w+)`)
	for _, match := range metricName.FindAllStringSubmatch(ofServer+w.scrape(worldMetrics), -1) {
		exported[match[1]+match[2]] = true
	}
	names := regexp.MustCompile(`\b(skerry|process|go)_[a-z_]+[a-z]\b`)
	manual := w.fileText(repo, "docs/monitoring.md")
	for _, file := range []string{
		"docs/monitoring.md", "deploy/monitoring/alerts.yml", "deploy/monitoring/dashboard.json",
	} {
		for _, name := range names.FindAllString(w.fileText(repo, file), -1) {
			if !exported[name] {
				w.Errorf("%s names %s, which no process exports", file, name)
			}
		}
	}
	ofHistogram := regexp.MustCompile(`_(bucket|sum|count)$`)
	for _, name := range slices.Sorted(maps.Keys(exported)) {
		if strings.HasPrefix(name, "skerry_") && !strings.Contains(manual, "`"+ofHistogram.ReplaceAllString(name, "")+"`") {
			w.Errorf("docs/monitoring.md does not list %s", name)
		}
	}
}

func testWatchingAFailure(w watched) {
	status := w.skerry("status")
	w.contains(strings.Join(strings.Fields(status), " "),
		"sjc-scheduler-1 sjc leader ", "fra-node-1 fra ready "+runtime+" "+w.region("fra").Schedulers[0].Release+" ")
	w.equal(w.metric("skerry_create_failovers_total"), 0)

	w.signal(syscall.SIGKILL, "sjc-scheduler")
	w.equal(w.create(options{Location: seattle}).Region, "fra")
	w.equal(w.metric("skerry_create_failovers_total", `region="sjc"`), 1)
	w.awaitMetric(1, "skerry_region_healthy")
	w.awaitMetric(0, "skerry_scheduler_reachable", `scheduler="sjc-scheduler-1"`)
	w.awaitMetric(0, "skerry_raft_has_leader", `group="federation"`)
	w.eventually("the gateway has heard of it", func() bool {
		status = w.skerry("status")
		return strings.Contains(status, "the federation has no leader")
	})
	w.contains(status, "PROBLEMS\n- the federation has no leader, and 1 of its 2 voters answer",
		"- region sjc: ", "- scheduler sjc-scheduler-1 does not answer")
	w.restart("sjc-scheduler")
	w.awaitHealthy("sjc")
}

func testNoSecrets(w watched) {
	const secret = "h0rse-battery"
	b := w.create(options{Env: map[string]string{"PASSWORD": secret}, Metadata: map[string]string{"note": secret}})
	b.sh("echo " + secret + " | tee /tmp/" + secret)
	w.equal(w.http("GET", signedPath(b, "/tmp/"+secret), "", "E2b-Sandbox-Id: "+b.SandboxID).body, secret+"\n")
	w.http("GET", "/files?signature=v1_"+secret, "")
	w.http("POST", "/sandboxes", `{"templateID":"base","metadata":{"skerry.durable":"`+secret+`"}}`)
	for _, key := range []string{w.env["E2B_API_KEY"], w.env["SKERRY_ADMIN_KEY"]} { // where they do not belong
		w.http("GET", "/sandboxes/"+key, "", "X-Request-Id: "+key)
		w.http("DELETE", "/templates/"+key, "")
		w.http("GET", "/"+key+"?key="+secret, "")
	}
	last := w.http("GET", "/regions", "").header.Get(api.HeaderRequestID)
	w.stop() // each process sends all that it has
	everything := fmt.Sprint(w.logs(), w.collector.Spans())
	w.contains(everything, `"request_id":"`+last, "skerry.request_id:"+last)
	for _, hidden := range []string{
		secret, "signature=", b.EnvdAccessToken, w.env["E2B_API_KEY"], w.env["SKERRY_ADMIN_KEY"],
	} {
		if i := strings.Index(everything, hidden); i >= 0 {
			w.Errorf("a secret is shown: %s", everything[max(0, i-300):i+len(hidden)])
		}
	}
}
