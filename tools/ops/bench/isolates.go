package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

var isolateTemplates = []string{api.TemplateIsolateJS, api.TemplateIsolatePython}

// The measures of isolatesBench. Each has a template's name after it.
const (
	nodeStart     = "at the node: start, first result"
	nodeStartBusy = nodeStart + ", back to back"
	tenantStart   = "at the node: a tenant's first, on a spare worker"
	sdkFork       = "JS SDK: fork(5), first results"
)

// isolatesBench measures both templates of isolates against their targets.
type isolatesBench struct {
	deployment   *deployment
	baseline     baseline
	memory       *isolateMemory
	sdk          jsSDK
	rounds       int
	slowRounds   int
	atOnce, idle int
}

func newIsolatesBench(e environment) benchmark {
	return isolatesBench{
		deployment: e.deployment,
		baseline:   e.baseline,
		memory:     e.isolateMemory,
		sdk:        e.sdk,
		rounds:     e.cfg.Samples,
		slowRounds: min(burstRounds, e.cfg.Samples),
		atOnce:     e.cfg.IsolatesAtOnce,
		idle:       e.cfg.IdleIsolates,
	}
}

func (b isolatesBench) run(ctx context.Context, report *Report) error {
	ctx, cancel := context.WithTimeout(ctx, partTimeout)
	defer cancel()
	if err := b.memory.begin(ctx); err != nil {
		return err
	}
	// Memory is last, so that no time is taken while its teardowns go on.
	measures := []func(context.Context, string, *Report) error{b.atNode, b.throughSDK, b.bursts, b.idleMemory}
	for _, measure := range measures {
		for _, template := range isolateTemplates {
			if err := measure(ctx, template, report); err != nil {
				return fmt.Errorf("%s: %w", template, err)
			}
		}
	}
	return nil
}

func (b isolatesBench) atNode(ctx context.Context, template string, report *Report) error {
	node, err := openIsolateNode(b.baseline.host)
	if err != nil {
		return err
	}
	defer node.close()
	taken := samples{}
	// The first waits for a worker to be restored, or on a new node for one to be booted and saved.
	if err := node.sample(ctx, samples{}, "", template, benchTenant); err != nil {
		return err
	}
	for round := range b.slowRounds {
		time.Sleep(settle) // for the next spare
		if err := node.sample(ctx, taken, tenantStart, template, fmt.Sprint(benchTenant, round)); err != nil {
			return err
		}
	}
	time.Sleep(settle)
	for _, series := range []struct {
		name string
		rest time.Duration
	}{{nodeStart, rest}, {nodeStartBusy, 0}} {
		for range b.rounds {
			time.Sleep(series.rest)
			if err := node.sample(ctx, taken, series.name, template, benchTenant); err != nil {
				return err
			}
		}
	}
	p50 := report.addMeasures(taken, ofTemplate(template), nodeStart, nodeStartBusy, tenantStart)
	report.addTarget(nodeStart+ofTemplate(template), "p50 <= 1 ms", "ms", p50[nodeStart], 1)
	return nil
}

func ofTemplate(template string) string { return " (" + template + ")" }

func (b isolatesBench) throughSDK(ctx context.Context, template string, report *Report) error {
	b.sdk.template = template
	taken := samples{}
	err := b.sdk.with(ctx, func(sdk sdkProcess) error {
		if err := errors.Join(sdk.do("open", nil), sdk.do("cell", nil)); err != nil {
			return err
		}
		if err := sampleIsolateSteps(ctx, sdk, min(sdkWarmUp, b.rounds), samples{}); err != nil {
			return err
		}
		return sampleIsolateSteps(ctx, sdk, b.rounds, taken)
	})
	if err != nil {
		return err
	}
	p50 := report.addMeasures(taken, ofTemplate(template), hostPython, sdkLifecycle, sdkFork)
	for _, m := range []multiple{{sdkLifecycle, 0.7}, {sdkFork, 1.5}} {
		rule := fmt.Sprintf("p50 <= %g x the host's Python", m.limit)
		report.addTarget(m.name+ofTemplate(template), rule, "x", p50[m.name]/p50[hostPython], m.limit)
	}
	return nil
}

// sampleIsolateSteps gives the host's Python the same rest beforehand as each step.
func sampleIsolateSteps(ctx context.Context, sdk sdkProcess, rounds int, taken samples) error {
	steps := []func() error{
		func() error { return sampleHostPython(ctx, taken) },
		func() error { return sdk.sample(taken, sdkLifecycle, "lifecycle", nil) },
		func() error { return errors.Join(sdk.sample(taken, sdkFork, "fork", children), sdk.do("discard", nil)) },
	}
	for range rounds {
		for _, step := range steps {
			time.Sleep(rest)
			if err := step(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b isolatesBench) bursts(ctx context.Context, template string, report *Report) error {
	name := fmt.Sprintf("%d at once, first results", b.atOnce)
	taken := samples{}
	for range b.slowRounds {
		time.Sleep(settle)
		isolates := make([]*skerry.Sandbox, b.atOnce)
		err := taken.time(name, func() error { return b.deployment.startIsolates(ctx, isolates, template, b.atOnce) })
		if err := errors.Join(err, killIsolates(ctx, isolates)); err != nil {
			return err
		}
	}
	p50 := report.addMeasures(taken, ofTemplate(template), name)[name]
	report.addTarget(name+ofTemplate(template), "p50 <= 3 s", "s", p50/1000, 3)
	return nil
}

func (b isolatesBench) idleMemory(ctx context.Context, template string, report *Report) (err error) {
	isolates := make([]*skerry.Sandbox, b.idle)
	defer func() { err = errors.Join(err, killIsolates(ctx, isolates)) }()
	if err := b.deployment.startIsolates(ctx, isolates, template, isolateCalls); err != nil {
		return err
	}
	used, err := b.memory.added(ctx)
	if err != nil {
		return err
	}
	name := fmt.Sprintf("memory of each of %d idle%s", b.idle, ofTemplate(template))
	n := float64(b.idle)
	report.addTarget(name, "<= 1 MB", "MB", used.total()/n, 1)
	report.addFigure(name+": in the node's agent", "KB", used.agentMB*1024/n)
	report.addFigure(name+": in the workers", "KB", used.workersMB*1024/n)
	report.addFigure(name+": in files, as if all were cached", "KB", used.filesMB*1024/n)
	report.addFigure(name+": in the host's kernel", "KB", used.kernelMB*1024/n)
	return nil
}

// isolateCalls is how many calls are under way at once, where that is not what is measured.
const isolateCalls = 32

// startIsolates fills a slice with new isolates, each of which has given a first result.
func (d *deployment) startIsolates(ctx context.Context, into []*skerry.Sandbox, template string, atOnce int) error {
	var starts errgroup.Group
	starts.SetLimit(atOnce)
	for i := range into {
		starts.Go(func() (err error) {
			into[i], err = d.client.Create(ctx, skerry.CreateOptions{Template: template, Timeout: partTimeout})
			if err != nil {
				return err
			}
			return runTrivialCell(ctx, into[i])
		})
	}
	if err := starts.Wait(); err != nil {
		return err
	}
	for _, isolate := range into {
		if isolate.Region != into[0].Region {
			return fmt.Errorf("isolates went to both %s and %s", into[0].Region, isolate.Region)
		}
	}
	return nil
}

// killIsolates is killAll for thousands.
func killIsolates(ctx context.Context, isolates []*skerry.Sandbox) error {
	var kills errgroup.Group
	kills.SetLimit(isolateCalls)
	for _, isolate := range isolates {
		kills.Go(func() error { return killAll(ctx, isolate) })
	}
	return kills.Wait()
}
