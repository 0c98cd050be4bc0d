// Package bench measures a deployment through its gateway, against its bare
// runtime on the same host in the same run. docs/performance.md has the method.
package bench

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"skerry.dev/skerry/node/instance"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/ops/bare"
)

// These bound the work of a benchmark. They are also its sandboxes' timeouts, which clean up after an interrupted run.
const (
	roundTimeout = 5 * time.Minute
	partTimeout  = time.Hour
)

// Config describes a run.
type Config struct {
	// Client has an API key, and Admin the operator's key.
	Client *skerry.Client
	Admin  *skerry.Admin
	// Lab runs the baselines, outside the deployment.
	Lab      *bare.Lab
	Template string
	// Parts are the benchmarks to run, out of Parts().
	Parts []string
	// Progress is told when each part begins.
	Progress io.Writer

	// JSSDK is a folder with E2B's code interpreter in its node_modules.
	JSSDK string
	// SDKEnv holds the variables that point that SDK at the deployment.
	SDKEnv []string
	// World is the directory of `skerry dev`, and MetricsURL is where that world serves its metrics.
	World, MetricsURL string
	// Workerd is the path of that program.
	Workerd string

	// Samples is how often each latency is measured.
	Samples int
	// StateSamples replaces Samples for forks, pauses, builds and large sandboxes, which are slow.
	StateSamples int

	// Each of the rest sizes the parts that its comment names.
	Idle                     int           // memory: sandboxes
	InUseMB                  []int         // state: the memory in use, one series for each
	DownloadMB               int           // downloads
	FileMB                   int           // files
	Burst                    int           // burst, refill: creates at once
	Sandboxes                int           // density
	Builds                   int           // builds: how many are asked for at once
	IsolatesAtOnce           int           // isolates
	IdleIsolates             int           // isolates, workerd
	Steps                    int           // timeline
	Cycles                   int           // churn
	LargeMB                  int           // copies-large, rewrite, move: the memory in use
	IdleCopies               int           // copies-idle: sandboxes
	IdleDurable, BusyDurable int           // durable: sandboxes
	DurableFor               time.Duration // durable: how long each kind is watched
}

// A baseline is the deployment's template on the bare runtime, with no gateway, scheduler or node agent.
type baseline struct {
	lab      *bare.Lab
	host     *instance.Host
	snapshot *instance.Snapshot
}

// restore starts a sandbox of the template. The caller destroys it.
func (b baseline) restore(ctx context.Context) (*instance.Instance, error) {
	return b.host.Restore(ctx, b.snapshot, instance.ForUser)
}

// Run runs the chosen parts. Each takes its samples in turn with its baselines, so that all see the same noise.
// If a part fails, Run returns what has been measured so far with the error.
func Run(ctx context.Context, cfg Config) (*Report, error) {
	deployment, err := openDeployment(ctx, cfg)
	if err != nil {
		return nil, err
	}
	site, err := openSite()
	if err != nil {
		return nil, err
	}
	defer site.close()
	cfg.Lab.Egress.Uplink = site.uplinkConfig()
	host, err := cfg.Lab.Host()
	if err != nil {
		return nil, err
	}
	report := &Report{Template: "isolates", Runtime: deployment.runtime}
	var snapshot *instance.Snapshot
	if cfg.usesTemplate() {
		report.Template = cfg.Template
		if snapshot, err = host.Snapshot(ctx, machineSpec(deployment.template)); err != nil {
			return nil, err
		}
	}
	env := environment{
		cfg:        cfg,
		deployment: deployment,
		baseline:   baseline{lab: cfg.Lab, host: host, snapshot: snapshot},
		world:      world{dir: cfg.World},
		sdk:        jsSDK{dir: cfg.JSSDK, env: cfg.SDKEnv, template: deployment.template.ID},
	}
	env.isolateMemory = &isolateMemory{deployment: deployment, world: env.world}

	for _, p := range parts {
		if !slices.Contains(cfg.Parts, p.name) {
			continue
		}
		fmt.Fprintf(cfg.Progress, "measuring: %s\n", p.name)
		if err := p.build(env).run(ctx, report); err != nil {
			return report, fmt.Errorf("%s: %w", p.name, err)
		}
	}
	return report, nil
}
