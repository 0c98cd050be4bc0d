//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/geo/geotest"
	"skerry.dev/skerry/proto/api"
)

func TestRouting(t *testing.T) {
	t.Parallel()
	geoIP := filepath.Join(t.TempDir(), "city.mmdb")
	geotest.Write(t, geoIP, "GeoLite2-City", map[string]*geo.Point{
		"203.0.113.0/24":  {Lat: 52.5, Lon: 13.4},
		"198.51.100.0/24": nil,
	})
	w := startWorld(t, "--geoip", geoIP, "--trusted-proxy", "127.0.0.1/32")

	w.run("each region has a network namespace", func(w world) {
		own, err := os.Readlink("/proc/self/ns/net")
		w.check(err)
		regionOf := map[string]string{own: "the host"}
		for _, p := range w.processes("") {
			ns, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", p.PID))
			w.check(err)
			if other, seen := regionOf[ns]; seen {
				w.equal(p.Region, other)
			}
			regionOf[ns] = p.Region
		}
		w.equal(len(regionOf), 5)
		w.equal(len(w.processes("")), 13)
	})

	w.run("the nearest region is taken", func(w world) {
		for location, region := range map[string]string{
			"":            "sjc",
			seattle:       "sjc",
			paris:         "fra",
			jakarta:       "sin",
			"-36.8,179.9": "sin",
		} {
			b := w.create(options{Location: location})
			w.equal(b.Region+" "+b.Runtime, region+" gvisor")
			got, err := w.client.Get(w.Context(), b.SandboxID)
			w.check(err)
			w.equal(got.Region+" "+got.Runtime, region+" gvisor")
			w.equal(b.sh("echo $E2B_SANDBOX_ID"), b.SandboxID)
		}
	})

	w.run("regions are listed nearest first", func(w world) {
		var regions []api.Region
		w.check(json.Unmarshal([]byte(w.http("GET", "/regions", "", "Skerry-Location: "+paris).body), &regions))
		var got []string
		for _, r := range regions {
			got = append(got, fmt.Sprintf("%s %.0f %v", r.Name, r.DistanceKm, r.Healthy))
			w.equal(w.processes(r.Leader)[0].Region, r.Name)
		}
		w.equal(got, "[fra 468 true sjc 8968 true sin 10741 true]")
	})

	w.run("GeoIP locates, and is reloaded", func(w world) {
		nearest := func(headers ...string) string {
			var regions []api.Region
			w.check(json.Unmarshal([]byte(w.http("GET", "/regions", "", headers...).body), &regions))
			return regions[0].Name
		}
		const berlin = "X-Forwarded-For: 203.0.113.9"
		w.equal(nearest(berlin), "fra")
		w.equal(nearest(berlin, "Skerry-Location: "+jakarta), "sin")
		w.equal(nearest("X-Forwarded-For: 198.51.100.9"), "sjc") // 0,0 would be fra
		created := w.http("POST", "/sandboxes", `{"templateID": "base"}`, berlin)
		w.equal(created.header.Get(api.HeaderRegion), "fra")
		w.check(w.killByReply(created))

		geotest.Write(w, geoIP, "GeoLite2-City", map[string]*geo.Point{"203.0.113.0/24": {Lat: 3.1, Lon: 101.7}})
		w.eventually("the new file is used", func() bool { return nearest(berlin) == "sin" })
		w.check(os.WriteFile(geoIP, []byte("half a download"), 0o600))
		w.eventually("the broken file is noticed", func() bool {
			return strings.Contains(w.logs()["gateway.log"], "last good")
		})
		w.equal(nearest(berlin), "sin")
	})

	w.run("skerry.regions binds placement", func(w world) {
		b := w.create(options{Location: paris, Metadata: map[string]string{api.MetadataRegions: "SIN, sjc"}})
		w.equal(b.Region, "sjc")
	})

	w.run("a repeated create gives the first sandbox", func(w world) {
		boxes, errs := make([]box, 8), make([]error, 8)
		var wg sync.WaitGroup
		for i := range boxes {
			wg.Go(func() { boxes[i], errs[i] = w.tryCreate(options{Location: paris, IdempotencyKey: "once"}) })
		}
		wg.Wait()
		for i, b := range boxes {
			w.check(errs[i])
			w.equal(b.SandboxID+b.EnvdAccessToken, boxes[0].SandboxID+boxes[0].EnvdAccessToken)
		}
		w.equal(w.create(options{Location: jakarta, IdempotencyKey: "once"}).SandboxID, boxes[0].SandboxID)
		_, err := w.tryCreate(options{IdempotencyKey: "once", Env: map[string]string{"OTHER": "body"}})
		w.refused(err, http.StatusConflict, "Idempotency-Key")
		w.equal(w.listed(), idsOf(boxes[0]))
	})

	w.run("lists merge regions, in pages", func(w world) {
		var newestFirst []string
		for i, location := range []string{paris, seattle, jakarta, paris, seattle} {
			b := w.create(options{Location: location, Metadata: map[string]string{"even": fmt.Sprint(i%2 == 0)}})
			b.sh("true")
			newestFirst = append([]string{b.SandboxID}, newestFirst...)
		}
		pages := func(query string) (ids []string, count int) {
			for token := ""; count == 0 || token != "" && count < 10; count++ {
				r := w.http("GET", "/v2/sandboxes?limit=2&nextToken="+token+query, "")
				var page []api.Sandbox
				w.check(json.Unmarshal([]byte(r.body), &page))
				for _, s := range page {
					ids = append(ids, s.SandboxID)
					w.equal(s.EnvdAccessToken, "")
				}
				token = r.header.Get(api.HeaderNextToken)
			}
			return ids, count
		}
		ids, count := pages("")
		w.equal(ids, newestFirst)
		w.equal(count, 3)
		ids, _ = pages("&order=asc&metadata=even%3Dfalse")
		w.equal(ids, []string{newestFirst[3], newestFirst[1]})
		w.equal(w.http("GET", "/v2/sandboxes?state=paused", "").body, "[]\n")
	})
}

func (w world) killByReply(created reply) error {
	var info api.Sandbox
	w.check(json.Unmarshal([]byte(created.body), &info))
	sandbox, err := w.client.Get(w.Context(), info.SandboxID)
	w.check(err)
	return sandbox.Kill(w.Context())
}
