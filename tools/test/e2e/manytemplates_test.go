//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

// TestTenThousandTemplates logs what creates cost before and after, and asserts nothing of that.
func TestTenThousandTemplates(t *testing.T) {
	long(t)
	const count = 10_000
	w := startWorld(t, "--regions=1", "--schedulers=1", "--pool=0")
	w.buildMany("task", 0, 1, sameSize)
	w.logCreates()
	began := time.Now()
	w.buildMany("task", 1, count, sameSize)
	w.Logf("%d templates took %s to build", count, time.Since(began).Round(time.Second))
	w.logCreates()

	w.run("they are listed", func(w world) {
		w.equal(w.countPagedTemplates(), count)
		w.equal(strings.Count(w.skerry("template", "list"), "task-"), count)
	})
	w.run("a backup brings them back", func(w world) {
		file := filepath.Join(w.TempDir(), "backup")
		w.skerry("backup", file)
		w.check(w.client.DeleteTemplate(w.Context(), "task-7"))
		w.skerry("restore", file, "--yes")
		w.eventually("the gateway has them all", func() bool { return w.countPagedTemplates() == count })
	})
	w.run("they outlast a restart", func(w world) {
		w.signal(syscall.SIGKILL, "sjc-scheduler")
		w.restart("sjc-scheduler")
		w.awaitHealthy("sjc")
		w.equal(w.create(options{Template: fmt.Sprint("task-", count-1)}).login("echo up"), "up")
	})
	w.run("a node keeps only the last that it has used", testManySizes)
}

func sameSize(int) uint32 { return 256 }

// buildMany builds templates that differ from base only in their memory, and so need no image.
func (w world) buildMany(prefix string, from, to int, memoryMB func(int) uint32) {
	group, ctx := errgroup.WithContext(w.Context())
	group.SetLimit(32)
	for i := from; i < to; i++ {
		group.Go(func() error {
			name := fmt.Sprint(prefix, "-", i)
			build, err := w.client.StartBuild(ctx, skerry.TemplateBuild{
				NewBuild: api.NewBuild{Name: name, MemoryMB: memoryMB(i)},
				Recipe:   api.Recipe{FromTemplate: api.TemplateBase},
			})
			if err != nil {
				return err
			}
			return w.client.FollowBuild(ctx, name, build.BuildID, nil)
		})
	}
	w.check(group.Wait())
}

// logCreates also gives the CPU time of Skerry's own processes, which other work on the host changes little.
func (w world) logCreates() {
	const creates = 41
	for _, template := range []string{api.TemplateBase, "task-0"} {
		w.check(w.create(options{Template: template}).Kill(w.Context())) // the first may boot the template
		cpuBefore := w.cpuSeconds()
		var times []time.Duration
		for range creates {
			began := time.Now()
			b := w.create(options{Template: template})
			times = append(times, time.Since(began))
			w.check(b.Kill(w.Context()))
		}
		slices.Sort(times)
		w.Logf("%s: the median create takes %s, and a create and a kill take %.1f ms of CPU",
			template, times[creates/2].Round(100*time.Microsecond), (w.cpuSeconds()-cpuBefore)*1000/creates)
	}
}

func (w world) cpuSeconds() (total float64) {
	for _, p := range slices.Concat(w.processes("gateway"), w.processes("sjc")) {
		proc, err := procfs.NewProc(p.PID)
		w.check(err)
		stat, err := proc.Stat()
		w.check(err)
		total += stat.CPUTime()
	}
	return total
}

func (w world) countPagedTemplates() int {
	seen := map[string]bool{}
	for token := ""; ; {
		reply := w.http("GET", "/v2/templates?nextToken="+url.QueryEscape(token), "")
		w.equal(reply.status, http.StatusOK)
		var page []api.TemplateInfo
		w.check(json.Unmarshal([]byte(reply.body), &page))
		for _, template := range page {
			seen[template.TemplateID] = true
		}
		if token = reply.header.Get(api.HeaderNextToken); token == "" {
			return len(seen)
		}
	}
}

// testManySizes creates sandboxes of more templates at once than a node keeps, each with a snapshot of its own.
func testManySizes(w world) {
	const count, kept = 48, 32
	w.buildMany("size", 0, count, func(i int) uint32 { return uint32(258 + 2*i) })
	var group errgroup.Group
	for i := range count {
		group.Go(func() error {
			b, err := w.tryCreate(options{Template: fmt.Sprint("size-", i)})
			if err != nil {
				return err
			}
			return b.Kill(w.Context())
		})
	}
	w.check(group.Wait())
	operators, err := w.admin.Templates(w.Context())
	w.check(err)
	w.eventually("the other snapshots have been removed", func() bool {
		snapshots, err := os.ReadDir(filepath.Join(w.dir, "sjc-node-1", "snapshots"))
		return err == nil && len(snapshots) <= kept+len(operators)
	})
}

// Each release has to follow, and change, a directory that the other one leads.
func TestTemplatesChangeDuringAnUpgrade(t *testing.T) {
	u := startOldWorld(t, "--regions=2", "--schedulers=1")
	var tenants []world
	for _, region := range []string{"sjc", "fra"} {
		u.skerry("tenants", "set", region, "--regions="+region)
		tenants = append(tenants, u.asTenant(region))
	}
	built := 0
	buildAndStart := func() {
		for _, tenant := range tenants {
			tenant.buildMany("task", built, built+1, sameSize)
			for _, i := range []int{0, built} {
				u.check(tenant.create(options{Template: fmt.Sprint("task-", i)}).Kill(u.Context()))
			}
		}
		built++
	}
	buildAndStart()
	u.install()
	for _, name := range []string{"fra-scheduler-1", "sjc-scheduler-1", "sjc-node-1", "fra-node-1", "gateway"} {
		u.restartUpgraded(name)
		buildAndStart()
	}
	const oldLimit = 200
	tenants[0].buildMany("task", built, oldLimit+1, sameSize)
}
