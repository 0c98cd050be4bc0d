// Package bench measures a deployment through its gateway, against its bare
// runtime on the same host in the same run. docs/benchmarks.md has the method.
package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/bare"
)

// The measures.
const (
	bareColdStart = "bare cold start"
	bareRestore   = "bare restore"
	poolHit       = "create, pool hit"
	withPolicy    = "create, pool hit, with a policy"
	lifecycle     = "create, first result, kill"
	poolEmpty     = "create, pool empty"
	trivialCell   = "trivial cell"
	idleMemory    = "memory of an idle base sandbox"
)

const (
	// rest lets the work that a sample leaves behind finish before the next is timed.
	rest         = 100 * time.Millisecond
	roundTimeout = 5 * time.Minute
)

// Config describes a run.
type Config struct {
	Client, Admin *skerry.Client
	Lab           *bare.Lab
	Template      string
	Samples       int
	Idle          int // sandboxes over which memory is measured
	// Forks and pauses get StateSamples each, with each of InUseMB.
	StateSamples int
	InUseMB      []int
	DownloadMB   int
	Progress     io.Writer
}

// A Report is the result of a run.
type Report struct {
	Template string    `json:"template"`
	Runtime  string    `json:"runtime"`
	Measures []Measure `json:"measures"`
	Targets  []Target  `json:"targets"`
}

// A Target compares a figure with its limit in this run.
type Target struct {
	Name  string  `json:"name"`
	Rule  string  `json:"rule"`
	Unit  string  `json:"unit"`
	Value float64 `json:"value"`
	Limit float64 `json:"limit"`
	Met   bool    `json:"met"`
}

// addMeasures returns the median of each.
func (r *Report) addMeasures(samples map[string][]time.Duration, suffix string, names ...string) map[string]float64 {
	p50 := map[string]float64{}
	for _, name := range names {
		measure := summarise(name+suffix, samples[name])
		r.Measures, p50[name] = append(r.Measures, measure), measure.P50
	}
	return p50
}

func (r *Report) addTarget(name, rule, unit string, value, limit float64) {
	r.Targets = append(r.Targets, Target{name, rule, unit, value, limit, value <= limit})
}

type run struct {
	Config
	template api.Template
	snapshot *instance.Snapshot
	runtime  string
	samples  map[string][]time.Duration
}

// Run takes one sample of each measure in turn, so that all see the same noise.
func Run(ctx context.Context, cfg Config) (*Report, error) {
	r := &run{Config: cfg, samples: map[string][]time.Duration{}}
	base, err := r.Admin.Template(ctx, api.TemplateBase)
	if err != nil {
		return nil, err
	}
	if r.template, err = r.Admin.Template(ctx, cfg.Template); err != nil {
		return nil, err
	} else if r.template.PoolSize == 0 {
		return nil, fmt.Errorf("template %s has no pool; give it one with `skerry templates set %[1]s --pool 4`", r.template.ID)
	}
	site, err := openSite()
	if err != nil {
		return nil, err
	}
	defer site.close()
	cfg.Lab.Egress.Uplink = site.wayOut()
	host, err := cfg.Lab.Host()
	if err != nil {
		return nil, err
	}
	if r.snapshot, err = host.Snapshot(ctx, shapeOf(r.template)); err != nil {
		return nil, err
	}
	for i := range cfg.Samples {
		if i%20 == 0 {
			fmt.Fprintf(cfg.Progress, "sample %d of %d\n", i+1, cfg.Samples)
		}
		if err := r.round(ctx); err != nil {
			return nil, err
		}
	}
	if err := r.cells(ctx); err != nil {
		return nil, err
	}
	fmt.Fprintf(cfg.Progress, "measuring %d idle sandboxes\n", cfg.Idle)
	memory, err := idleFootprint(ctx, host, shapeOf(base), cfg.Idle)
	if err != nil {
		return nil, err
	}
	report := r.report(memory)
	fmt.Fprintf(cfg.Progress, "downloading %d MB\n", cfg.DownloadMB)
	if err := r.measureDownloads(ctx, host, report); err != nil {
		return nil, err
	}
	for _, mb := range cfg.InUseMB {
		fmt.Fprintf(cfg.Progress, "forking and pausing with %d MB in use\n", mb)
		if err := r.measureState(ctx, host, mb, report); err != nil {
			return nil, fmt.Errorf("with %d MB in use: %w", mb, err)
		}
	}
	return report, nil
}

// Runtime returns the runtime of the nodes that a run will use.
func Runtime(ctx context.Context, admin *skerry.Client) (string, error) {
	regions, err := admin.Status(ctx)
	if err != nil {
		return "", err
	}
	var names []string
	for _, node := range nearestNodes(regions) {
		names = append(names, node.Runtime)
	}
	if names = slices.Compact(names); len(names) != 1 {
		return "", fmt.Errorf("the nearest healthy region has to have one runtime, and has %q", names)
	}
	return names[0], nil
}

// nearestNodes returns the reachable nodes of the nearest healthy region.
func nearestNodes(regions []api.RegionStatus) []api.NodeStatus {
	for _, region := range regions {
		if region.Healthy {
			return slices.DeleteFunc(region.Nodes, func(node api.NodeStatus) bool { return !node.Reachable })
		}
	}
	return nil
}

func shapeOf(t api.Template) *directorypb.Shape {
	return &directorypb.Shape{Cpus: t.CPUCount, MemoryMb: t.MemoryMB, DiskMb: t.DiskSizeMB, PreloadInterpreter: t.PreloadInterpreter}
}

func (r *run) round(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	for _, step := range []func(context.Context) error{r.fromPool, r.withPolicy, r.pastPool, r.restoreBare, r.startBare} {
		if err := r.awaitCalm(ctx); err != nil {
			return err
		}
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// awaitCalm returns once the nearest healthy region's pools are full.
func (r *run) awaitCalm(ctx context.Context) error {
	for {
		regions, err := r.Admin.Status(ctx)
		if err != nil {
			return fmt.Errorf("waiting for a healthy region with a full pool: %w", err)
		}
		time.Sleep(rest)
		filling := func(node api.NodeStatus) bool { return node.Warm[r.template.ID] < r.template.PoolSize }
		if nodes := nearestNodes(regions); len(nodes) > 0 && !slices.ContainsFunc(nodes, filling) {
			return nil
		}
	}
}

func (r *run) add(name string, took time.Duration) { r.samples[name] = append(r.samples[name], took) }

func (r *run) create(ctx context.Context, bypassPool bool) (*skerry.Sandbox, error) {
	// If we are interrupted, the timeout cleans up.
	return r.Client.Create(ctx, skerry.CreateOptions{Template: r.template.ID, Timeout: roundTimeout, BypassPool: bypassPool})
}

func cell(ctx context.Context, sandbox *skerry.Sandbox) error {
	result, err := sandbox.RunCode(ctx, "1 + 1")
	if err == nil && result.Value != "2" {
		err = fmt.Errorf("1 + 1 gave %+v", result)
	}
	return err
}

func (r *run) fromPool(ctx context.Context) error {
	began := time.Now()
	sandbox, err := r.create(ctx, false)
	if err != nil {
		return err
	}
	r.add(poolHit, time.Since(began))
	err = errors.Join(cell(ctx, sandbox), sandbox.Kill(ctx))
	r.add(lifecycle, time.Since(began))
	r.runtime = sandbox.Runtime
	if err == nil && !sandbox.FromPool {
		err = errors.New("a create missed a full pool; is something else using this deployment?")
	}
	return err
}

// withPolicy has an allowlist, a rule whose value has to be sealed, and an identity token.
func (r *run) withPolicy(ctx context.Context) error {
	opts := skerry.CreateOptions{Template: r.template.ID, Timeout: roundTimeout}
	opts.IAM.Tokens = map[string]api.IAMToken{"cloud": {Audience: "sts.test", TokenType: api.TokenJWTSVID}}
	opts.Network.AllowOut, opts.Network.Rules = allowlist(), map[string][]api.Rule{
		siteName: {{Transform: api.Transform{Headers: map[string]string{"X-Key": "literal", "Authorization": "${e2b.identity.tokens.cloud}"}}}},
	}
	began := time.Now()
	sandbox, err := r.Client.Create(ctx, opts)
	if err != nil {
		return err
	}
	r.add(withPolicy, time.Since(began))
	return errors.Join(cell(ctx, sandbox), sandbox.Kill(ctx))
}

func (r *run) pastPool(ctx context.Context) error {
	began := time.Now()
	sandbox, err := r.create(ctx, true)
	if err != nil {
		return err
	}
	r.add(poolEmpty, time.Since(began))
	return errors.Join(cell(ctx, sandbox), sandbox.Kill(ctx))
}

func (r *run) restoreBare(ctx context.Context) error {
	took, err := r.Lab.Restore(ctx, r.snapshot, 1, bare.Accepts)
	r.add(bareRestore, took)
	return err
}

func (r *run) startBare(ctx context.Context) error {
	took, err := r.Lab.ColdStart(ctx)
	r.add(bareColdStart, took)
	return err
}

func (r *run) cells(ctx context.Context) error {
	sandbox, err := r.create(ctx, false)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	err = r.awaitCalm(ctx)
	for i := 0; i < r.Samples && err == nil; i++ {
		began := time.Now()
		err = cell(ctx, sandbox)
		r.add(trivialCell, time.Since(began))
	}
	return errors.Join(err, sandbox.Kill(ctx))
}

func (r *run) report(memory footprint) *Report {
	report := &Report{Template: r.template.ID, Runtime: r.runtime}
	p50 := report.addMeasures(r.samples, "", bareColdStart, bareRestore, poolHit, withPolicy, lifecycle, poolEmpty, trivialCell)
	target := report.addTarget
	target(poolHit, "p50 <= 1/50 of a bare cold start", "ms", p50[poolHit], p50[bareColdStart]/50)
	target(withPolicy, "p50 <= that without one + 1 ms", "ms", p50[withPolicy], p50[poolHit]+1)
	target(lifecycle, "p50 <= 1/10 of a bare cold start", "ms", p50[lifecycle], p50[bareColdStart]/10)
	target(poolEmpty, "p50 <= 1.2 x a bare restore", "ms", p50[poolEmpty], p50[bareRestore]*1.2)
	target(trivialCell, "p50 <= 2 ms", "ms", p50[trivialCell], 2)
	target(idleMemory, "PSS <= 25 MB", "MB", memory.pssMB, 25)
	if r.runtime == nodepb.Firecracker {
		target(poolEmpty, "p50 <= 15 ms", "ms", p50[poolEmpty], 15)
		target(idleMemory, "private <= 5 MB", "MB", memory.privateMB, 5)
	}
	return report
}
