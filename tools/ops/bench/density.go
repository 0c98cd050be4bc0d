package bench

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/region/membership/identity"
	skerry "skerry.dev/skerry/sdk/go"
)

const (
	fewIdle = 5
	// idleWindow takes in the garbage collection that each Go program makes every two minutes.
	idleWindow = 2 * time.Minute
	// idleAfter is when a node has stopped asking new guests for their usage.
	idleAfter      = 12 * time.Second
	densitySamples = 100
)

// densityBench measures what many idle sandboxes cost a node, and whether they slow a create.
type densityBench struct {
	deployment *deployment
	world      world
	sandboxes  int
	creates    int           // timed beside few sandboxes, and again beside many
	window     time.Duration // over which CPU is measured
	taken      samples
}

func newDensityBench(e environment) benchmark {
	return densityBench{
		deployment: e.deployment,
		world:      e.world,
		sandboxes:  max(e.cfg.Sandboxes, fewIdle+1),
		creates:    min(e.cfg.Samples, densitySamples),
		window:     min(idleWindow, time.Duration(e.cfg.Samples)*2*time.Second),
		taken:      samples{},
	}
}

func (b densityBench) run(ctx context.Context, report *Report) (err error) {
	few := fmt.Sprintf("create, beside %d idle", fewIdle)
	many := fmt.Sprintf("create, beside %d idle", b.sandboxes)
	base := skerry.CreateOptions{Template: api.TemplateBase, Timeout: partTimeout}
	idle := make([]*skerry.Sandbox, b.sandboxes)
	defer func() { err = errors.Join(err, killAll(ctx, idle...)) }()

	if err := b.deployment.createAll(ctx, idle[:fewIdle], 1, base); err != nil {
		return err
	}
	if err := b.sampleCreates(ctx, few); err != nil {
		return err
	}
	agents, err := b.agentPIDs(idle[0].Region)
	if err != nil {
		return err
	}
	agentShareBefore := coreShares(ctx, idleAfter/4, agents)[0]
	availableBefore := availableMB()

	if err := b.deployment.createAll(ctx, idle[fewIdle:], runtime.NumCPU()+1, base); err != nil {
		return err
	}
	time.Sleep(idleAfter)
	sandboxes, err := b.world.sandboxPIDs()
	if err != nil {
		return err
	}
	pssMB, err := medianPSS(sandboxes)
	if err != nil {
		return err
	}
	hostMB := (availableBefore - availableMB()) / float64(b.sandboxes-fewIdle)
	shares := coreShares(ctx, b.window, slices.Concat(sandboxes...), agents)
	ownShare, agentShare := shares[0], shares[1]
	if err := b.sampleCreates(ctx, many); err != nil {
		return err
	}

	name := fmt.Sprintf("%d idle base sandboxes", b.sandboxes)
	p50 := report.addMeasures(b.taken, "", few, many)
	addedShare := ownShare + agentShare - agentShareBefore
	report.addTarget(name, "the median PSS <= 20 MB", "MB", pssMB, 20)
	report.addTarget(name, "<= 5% of a core, with what they add to the node's", "%", addedShare, 5)
	report.addTarget(many, fmt.Sprintf("p50 <= that beside %d", fewIdle), "ms", p50[many], p50[few])
	report.addFigure(name+": the host's memory for each, its kernel's included", "MB", hostMB)
	report.addFigure(name+": their own share of a core", "%", ownShare)
	report.addFigure(name+": the node's", "%", agentShare)
	return nil
}

func (b densityBench) agentPIDs(region string) (pids []int, _ error) {
	nodes, err := b.world.processes(region, identity.Node)
	for _, node := range nodes {
		pids = append(pids, node.PID)
	}
	return pids, err
}

// medianPSS is in MB. It is a median since the pools' sandboxes are among those given, and are larger.
func medianPSS(sandboxes [][]int) (float64, error) {
	var sizes []float64
	for _, pids := range sandboxes {
		f, err := footprintOf(pids)
		if err != nil {
			return 0, err
		}
		sizes = append(sizes, f.pssMB)
	}
	return median(sizes), nil
}

func (b densityBench) sampleCreates(ctx context.Context, name string) error {
	for range b.creates {
		if err := b.deployment.awaitPools(ctx); err != nil {
			return err
		}
		began := time.Now()
		sandbox, err := b.deployment.create(ctx, roundTimeout)
		if err != nil {
			return err
		}
		b.taken.add(name, time.Since(began))
		if err := sandbox.Kill(ctx); err != nil {
			return err
		}
	}
	return b.deployment.awaitAllPools(ctx)
}
