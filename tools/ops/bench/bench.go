// Package bench measures a deployment through its gateway, against its bare
// runtime on the same host in the same run. docs/performance.md has the method.
package bench

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/ops/bare"
)

const roundTimeout = 5 * time.Minute

// Config describes a run.
type Config struct {
	Client   *skerry.Client
	Admin    *skerry.Admin
	Lab      *bare.Lab
	Template string
	Samples  int
	Idle     int // sandboxes over which memory is measured
	// Forks and pauses get StateSamples each, with each of InUseMB.
	StateSamples int
	InUseMB      []int
	DownloadMB   int
	// Parts are some of Parts(). Each of the rest is for one or two of them.
	Parts []string
	// JSSDK is a folder with E2B's code interpreter in its node_modules, and SDKEnv points that at the deployment.
	JSSDK  string
	SDKEnv []string
	// World is the directory of `skerry dev`, and MetricsURL where that serves its metrics.
	World, MetricsURL                string
	Burst, FileMB, Sandboxes, Cycles int
	// LargeMB is what a large sandbox holds, for copies, rewrites and moves.
	LargeMB, IdleCopies int
	// Idle and busy durable sandboxes are each watched for DurableFor.
	IdleDurable, BusyDurable int
	DurableFor               time.Duration
	Progress                 io.Writer
}

// A Report is the result of a run.
type Report struct {
	Template string    `json:"template"`
	Runtime  string    `json:"runtime"`
	Measures []Measure `json:"measures"`
	Targets  []Target  `json:"targets"`
	Figures  []Figure  `json:"figures,omitempty"`
}

// A Figure helps to explain a target's result.
type Figure struct {
	Name  string  `json:"name"`
	Unit  string  `json:"unit"`
	Value float64 `json:"value"`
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
func (r *Report) addMeasures(samples samples, suffix string, names ...string) map[string]float64 {
	p50 := map[string]float64{}
	for _, name := range names {
		measure := Summarise(name+suffix, samples[name])
		r.Measures, p50[name] = append(r.Measures, measure), measure.P50
	}
	return p50
}

func (r *Report) addTarget(name, rule, unit string, value, limit float64) {
	r.Targets = append(r.Targets, Target{name, rule, unit, value, limit, value <= limit})
}

// addFigure is for what has no target.
func (r *Report) addFigure(name, unit string, value float64) {
	r.Figures = append(r.Figures, Figure{name, unit, value})
}

type run struct {
	Config
	*Report
	template api.Template
	host     *instance.Host // the lab's
	snapshot *instance.Snapshot
}

type part struct {
	name    string
	measure func(*run, context.Context) error
	// needs, if not nil, returns the flag that it lacks, or "".
	needs func(Config) string
}

var parts = []part{
	{"latency", (*run).measureLatency, nil},
	{"sdk", (*run).measureSDK, needsSDK},
	{"refill", (*run).measureRefill, nil},
	{"copies", (*run).measureCopies, needsSDK},
	{"copies-large", (*run).measureLargeCopies, func(c Config) string { return cmp.Or(needsSDK(c), needsWorld(c)) }},
	{"copies-idle", (*run).measureIdleCopies, needsWorld},
	{"rewrite", (*run).measureRewrite, needsSDK},
	{"burst", (*run).measureBurst, needsSDK},
	{"files", (*run).measureFiles, needsWorld},
	{"memory", (*run).measureMemory, nil},
	{"downloads", (*run).measureDownloads, nil},
	{"state", (*run).measureStates, nil},
	{"durable", (*run).measureDurable, needsWorld},
	{"move", (*run).measureMove, nil},
	{"density", (*run).measureDensity, needsWorld},
	{"churn", (*run).measureChurn, func(c Config) string { return cmp.Or(needsWorld(c), lacks(c.MetricsURL, "--metrics-url")) }},
}

func needsSDK(c Config) string { return lacks(c.JSSDK, "--js-sdk") }

func needsWorld(c Config) string { return lacks(c.World, "--world") }

func lacks(value, flag string) string {
	if value == "" {
		return flag
	}
	return ""
}

// Parts names all that can be measured, in the order of a run.
func Parts() (names []string) {
	for _, p := range parts {
		names = append(names, p.name)
	}
	return names
}

// Check returns an error unless each of the parts can be run.
func (c Config) Check() error {
	for _, name := range c.Parts {
		if i := slices.Index(Parts(), name); i < 0 {
			return fmt.Errorf("there is no part %q; choose from %s", name, strings.Join(Parts(), ", "))
		} else if needs := parts[i].needs; needs != nil && needs(c) != "" {
			return fmt.Errorf("the part %s needs %s", name, needs(c))
		}
	}
	return nil
}

// Run takes each part's samples in turn with its baselines, so that all see the same noise.
// If a part fails, it returns what has been measured so far with the error.
func Run(ctx context.Context, cfg Config) (_ *Report, err error) {
	r := &run{Config: cfg, Report: &Report{Template: cfg.Template}}
	r.Runtime, err = Runtime(ctx, r.Admin)
	if err != nil {
		return nil, err
	}
	r.template, err = r.Admin.Template(ctx, cfg.Template)
	if err != nil {
		return nil, err
	}
	if r.template.PoolSize == 0 {
		return nil, fmt.Errorf("template %s has no pool; give it one with `skerry templates set %[1]s --pool 4`", r.template.ID)
	}
	site, err := openSite()
	if err != nil {
		return nil, err
	}
	defer site.close()
	cfg.Lab.Egress.Uplink = site.wayOut()
	r.host, err = cfg.Lab.Host()
	if err != nil {
		return nil, err
	}
	if r.snapshot, err = r.host.Snapshot(ctx, shapeOf(r.template)); err != nil {
		return nil, err
	}
	for _, p := range parts {
		if slices.Contains(cfg.Parts, p.name) {
			fmt.Fprintf(cfg.Progress, "measuring: %s\n", p.name)
			if err := p.measure(r, ctx); err != nil {
				return r.Report, fmt.Errorf("%s: %w", p.name, err)
			}
		}
	}
	return r.Report, nil
}

// Runtime returns the runtime of the nodes that a run will use.
func Runtime(ctx context.Context, admin *skerry.Admin) (string, error) {
	regions, err := admin.Status(ctx)
	if err != nil {
		return "", err
	}
	var names []string
	for _, node := range nearestNodes(regions) {
		names = append(names, node.Runtime)
	}
	names = slices.Compact(names)
	if len(names) != 1 {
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

func shapeOf(t api.Template) *directorypb.MachineSpec {
	return &directorypb.MachineSpec{Cpus: t.CPUCount, MemoryMb: t.MemoryMB, DiskMb: t.DiskSizeMB, PreloadInterpreter: t.PreloadInterpreter}
}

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
