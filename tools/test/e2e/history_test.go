//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"skerry.dev/skerry/proto/api"
)

func getJSON[Reply any](w world, path string, headers ...string) (reply Reply) {
	w.Helper()
	got := w.http("GET", path, "", headers...)
	w.equal(fmt.Sprint(path, got.status), fmt.Sprint(path, http.StatusOK))
	w.check(json.Unmarshal([]byte(got.body), &reply))
	return reply
}

func testHistory(w world) {
	b := w.create(options{Env: map[string]string{"TOKEN": "hush1"}, AutoPause: true, AutoResume: true})
	own := "/sandboxes/" + b.SandboxID
	metrics := func() []api.Metric { return getJSON[[]api.Metric](w, own+"/metrics") }
	latest := func(headers ...string) int {
		return len(getJSON[api.LatestMetrics](w, "/sandboxes/metrics?sandbox_ids=nope,"+b.SandboxID, headers...).Sandboxes)
	}
	log := func(query string) []api.LogEntry { return getJSON[api.Logs](w, "/v2"+own+"/logs?"+query).Logs }
	messages := func(query string) (text string) {
		for _, entry := range log(query) {
			text += entry.Level + " " + entry.Message + "\n"
		}
		return text
	}

	idle := metrics()[0]
	b.sh(`head -c 64M /dev/zero >large
		python3 -c 'import time; x = b"x" * (128 << 20); sum(range(10**7)); time.sleep(600)' >/dev/null 2>&1 &`)
	w.eventually("the metrics show what it uses", func() bool {
		all := metrics()
		last := all[len(all)-1]
		return last.DiskUsed-idle.DiskUsed >= 64<<20 && last.MemUsed-idle.MemUsed >= 100<<20 &&
			slices.ContainsFunc(all[1:], func(m api.Metric) bool { return m.CPUUsedPct > 0.5 })
	})
	w.equal(latest(), 1)

	for _, text := range []string{"PASSWORD=hush2 true hush3; echo $TOKEN", "/bin/false hush4"} {
		stream, err := b.processes().Start(w.Context(), script(text))
		w.check(err)
		for stream.Receive() {
		}
		w.check(stream.Close())
	}
	b.python("'hush5'")
	w.lacks(w.http("GET", own+"/logs", "").body, "hush")
	w.contains(messages(""),
		"info the sandbox started from template base", "(false) started", "(bash) ended with exit code 0", "ran code")
	w.equal(strings.Count(messages("level=warn"), "\n"), 1)
	w.contains(messages("search=false&direction=backward&limit=1"), "warn", "(false) ended with exit code 1")
	all := log("")
	w.equal(log(fmt.Sprint("limit=2&cursor=", all[0].Timestamp.UnixMilli()+1)), all[1:3])

	_, stranger := w.newKey("--tenant=onlooker")
	hidden := func() {
		w.equal(latest("X-API-Key: "+stranger.Secret), 0)
		for _, route := range []string{"/metrics", "/logs"} {
			w.equal(w.http("GET", own+route, "", "X-API-Key: "+stranger.Secret).status, http.StatusNotFound)
		}
	}
	hidden()

	b.pause()
	measured := metrics()
	w.equal(measured[0], idle)
	w.equal(latest(), 0)
	w.contains(messages("direction=backward&limit=1"), "was paused")
	w.equal(b.state(), api.StatePaused)

	w.check(b.resume().Kill(w.Context()))
	w.eventually("the end is logged", func() bool { return strings.Contains(messages(""), "was killed") })
	w.equal(metrics()[:len(measured)], measured)
	hidden()
}
