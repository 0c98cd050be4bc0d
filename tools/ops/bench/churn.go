package bench

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

// A resource is something that a leak would add to.
type resource struct {
	name, unit string
	// slack allows for connections and buffers that come and go.
	slack float64
}

var (
	descriptors = resource{"descriptors", "", 50}
	disk        = resource{"disk, but for logs", "MB", 4}
	goroutines  = resource{"goroutines", "", 50}
	heap        = resource{"live heap", "MB", 4}
	mounts      = resource{"mounts", "", 0}
	raftLogs    = resource{"Raft logs", "MB", 4}
	cgroups     = resource{"sandboxes' cgroups", "", 0}

	resources = []resource{raftLogs, descriptors, disk, goroutines, heap, mounts, cgroups}
)

// churnBench looks for leaks. It compares the world after half of the cycles, when its caches
// and logs have filled, with the world after all of them.
type churnBench struct {
	deployment *deployment
	world      world
	metricsURL string
	cycles     int
}

func newChurnBench(e environment) benchmark {
	return churnBench{deployment: e.deployment, world: e.world, metricsURL: e.cfg.MetricsURL, cycles: e.cfg.Cycles}
}

func (b churnBench) run(ctx context.Context, report *Report) error {
	began := time.Now()
	before, err := b.usageAfter(ctx, 0)
	if err != nil {
		return err
	}
	halfway, err := b.usageAfter(ctx, b.cycles/2)
	if err != nil {
		return err
	}
	after, err := b.usageAfter(ctx, b.cycles/2)
	if err != nil {
		return err
	}
	report.addFigure(fmt.Sprintf("%d creates and kills", b.cycles), "s", time.Since(began).Seconds())
	for _, r := range resources {
		report.addFigure(r.name+", before them", r.unit, before[r])
		report.addFigure(r.name+", after half", r.unit, halfway[r])
		name := fmt.Sprintf("%s, after %d cycles", r.name, b.cycles)
		report.addTarget(name, "no more than after half", r.unit, after[r], halfway[r]+r.slack)
	}
	return nil
}

// usageAfter runs cycles, lets the world settle, and returns what all its processes use.
func (b churnBench) usageAfter(ctx context.Context, cycles int) (map[resource]float64, error) {
	if err := b.cycle(ctx, cycles); err != nil {
		return nil, err
	}
	if err := b.deployment.awaitAllPools(ctx); err != nil {
		return nil, err
	}
	time.Sleep(settle)

	metrics, metricsErr := sumGauges(ctx, b.metricsURL)
	mounted, mountsErr := procfs.GetMounts()
	sandboxes, sandboxesErr := b.world.sandboxPIDs()
	raftMB, otherMB, diskErr := diskUsage(b.world.dir)
	return map[resource]float64{
		heap:        metrics["go_gc_heap_live_bytes"] / (1 << 20),
		goroutines:  metrics["go_goroutines"],
		descriptors: metrics["process_open_fds"],
		mounts:      float64(len(mounted)),
		cgroups:     float64(len(sandboxes)),
		raftLogs:    raftMB,
		disk:        otherMB,
	}, errors.Join(metricsErr, mountsErr, sandboxesErr, diskErr)
}

// cycle creates, calls and kills n sandboxes.
func (b churnBench) cycle(ctx context.Context, n int) error {
	base := skerry.CreateOptions{Template: api.TemplateBase, Timeout: roundTimeout}
	cycles, failed := errgroup.WithContext(ctx)
	cycles.SetLimit(runtime.NumCPU() + 1)
	for i := 0; i < n && failed.Err() == nil; i++ {
		cycles.Go(func() error {
			sandbox, err := b.deployment.client.Create(ctx, base)
			if err != nil {
				return err
			}
			_, err = sandbox.Stat(ctx, "/") // so that every hop has a connection to let go of
			return errors.Join(err, sandbox.Kill(ctx))
		})
	}
	return errors.Join(cycles.Wait(), ctx.Err())
}

// diskUsage leaves out the text logs and the audit log, which rotate.
func diskUsage(dir string) (raftMB, otherMB float64, err error) {
	const blocksPerMB = 2048
	err = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		rotates := entry.Name() == "logs" || entry.Name() == "audit"
		if rotates && path != dir {
			return fs.SkipDir
		}
		info, err := entry.Info()
		if err != nil {
			return nil // it has been removed meanwhile
		}
		mb := float64(info.Sys().(*syscall.Stat_t).Blocks) / blocksPerMB
		if entry.Name() == "log.db" {
			raftMB += mb
		} else {
			otherMB += mb
		}
		return nil
	})
	return raftMB, otherMB, err
}

// sumGauges scrapes metrics, and returns the sum of each gauge over all its labels.
func sumGauges(ctx context.Context, url string) (map[string]float64, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(resp.Body)
	if err == nil && families["go_gc_heap_live_bytes"] == nil {
		err = fmt.Errorf("%s does not give Skerry's metrics", url)
	}
	sums := map[string]float64{}
	for name, family := range families {
		for _, m := range family.Metric {
			sums[name] += m.GetGauge().GetValue()
		}
	}
	return sums, err
}
