package bench

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

// A holding is something that a leak would add to.
type holding struct {
	name, unit string
	// slack allows for connections and buffers that come and go.
	slack float64
}

var (
	heap        = holding{"live heap", "MB", 4}
	goroutines  = holding{"goroutines", "", 50}
	descriptors = holding{"descriptors", "", 50}
	mounts      = holding{"mounts", "", 0}
	groups      = holding{"sandboxes' cgroups", "", 0}
	raftLogs    = holding{"Raft logs", "MB", 4}
	disk        = holding{"disk, but for logs", "MB", 4}
)

// measureChurn compares the world after half of the cycles, when its caches and logs have
// filled, with the world after all of them.
func (r *run) measureChurn(ctx context.Context) error {
	var held [3]map[holding]float64
	began := time.Now()
	for half := range held {
		var err error
		if half > 0 {
			err = r.cycle(ctx, r.Cycles/2)
		}
		if err := errors.Join(err, r.awaitAllCalm(ctx)); err != nil {
			return err
		}
		time.Sleep(settle)
		if held[half], err = r.holdings(ctx); err != nil {
			return err
		}
	}
	r.addFigure(fmt.Sprintf("%d creates and kills", r.Cycles), "s", time.Since(began).Seconds())
	for _, h := range slices.SortedFunc(maps.Keys(held[0]), func(a, b holding) int { return strings.Compare(a.name, b.name) }) {
		r.addFigure(h.name+", before them", h.unit, held[0][h])
		r.addFigure(h.name+", after half", h.unit, held[1][h])
		r.addTarget(fmt.Sprintf("%s, after %d cycles", h.name, r.Cycles), "no more than after half", h.unit, held[2][h], held[1][h]+h.slack)
	}
	return nil
}

func (r *run) cycle(ctx context.Context, n int) error {
	cycles, failed := errgroup.WithContext(ctx)
	cycles.SetLimit(runtime.NumCPU() + 1)
	for i := 0; i < n && failed.Err() == nil; i++ {
		cycles.Go(func() error {
			sandbox, err := r.Client.Create(ctx, skerry.CreateOptions{Template: api.TemplateBase, Timeout: roundTimeout})
			if err != nil {
				return err
			}
			_, err = sandbox.Stat(ctx, "/") // so that every hop has a connection to let go of
			return errors.Join(err, sandbox.Kill(ctx))
		})
	}
	return errors.Join(cycles.Wait(), ctx.Err())
}

// holdings adds up those of all the world's processes.
func (r *run) holdings(ctx context.Context) (map[holding]float64, error) {
	metrics, metricsErr := r.scrape(ctx)
	mounted, mountsErr := procfs.GetMounts()
	running, groupsErr := r.machines()
	blocks := map[holding]int64{}
	diskErr := filepath.WalkDir(r.World, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if name := entry.Name(); path != r.World && (name == "logs" || name == "audit") {
			return fs.SkipDir // they rotate
		}
		kind := disk
		if entry.Name() == "log.db" {
			kind = raftLogs
		}
		if info, err := entry.Info(); err == nil {
			blocks[kind] += info.Sys().(*syscall.Stat_t).Blocks
		}
		return nil
	})
	return map[holding]float64{
		heap: metrics["go_gc_heap_live_bytes"] / (1 << 20), goroutines: metrics["go_goroutines"], descriptors: metrics["process_open_fds"],
		mounts: float64(len(mounted)), groups: float64(len(running)),
		disk: float64(blocks[disk]) / 2048, raftLogs: float64(blocks[raftLogs]) / 2048,
	}, errors.Join(metricsErr, mountsErr, groupsErr, diskErr)
}

// scrape returns the sum of each gauge.
func (r *run) scrape(ctx context.Context) (map[string]float64, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, r.MetricsURL, nil)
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
		err = fmt.Errorf("%s does not give Skerry's metrics", r.MetricsURL)
	}
	sums := map[string]float64{}
	for name, family := range families {
		for _, m := range family.Metric {
			sums[name] += m.GetGauge().GetValue()
		}
	}
	return sums, err
}
