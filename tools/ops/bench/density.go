package bench

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/prometheus/procfs"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/region/membership/identity"
	skerry "skerry.dev/skerry/sdk/go"
)

const (
	fewIdle = 5
	// idleWindow takes in the collection that each Go program makes every two minutes.
	idleWindow = 2 * time.Minute
	// A node has stopped asking new guests for their usage by then.
	idleAfter      = 12 * time.Second
	densitySamples = 100
)

func (r *run) measureDensity(ctx context.Context) (err error) {
	idle, taken := make([]*skerry.Sandbox, max(r.Sandboxes, fewIdle+1)), samples{}
	defer func() { err = errors.Join(err, killAll(ctx, idle)) }()
	base := skerry.CreateOptions{Template: api.TemplateBase}
	few, many := fmt.Sprintf("create, beside %d idle", fewIdle), fmt.Sprintf("create, beside %d idle", len(idle))
	if err := errors.Join(r.createAll(ctx, idle[:fewIdle], 1, base), r.timeCreates(ctx, taken, few)); err != nil {
		return err
	}
	nodes, err := r.processes(idle[0].Region, identity.Node)
	if err != nil {
		return err
	}
	var agents []int
	for _, node := range nodes {
		agents = append(agents, node.PID)
	}
	agentsBefore, freeBefore := coreShare(ctx, idleAfter/4, agents)[0], availableMB()

	if err := r.createAll(ctx, idle[fewIdle:], runtime.NumCPU()+1, base); err != nil {
		return err
	}
	time.Sleep(idleAfter)
	groups, err := r.machines()
	if err != nil {
		return err
	}
	var pids []int
	var memory []float64
	for _, group := range groups {
		var f footprint
		if err := f.add(group, 1); err != nil {
			return err
		}
		pids, memory = append(pids, group...), append(memory, f.pssMB)
	}
	hostMB := (freeBefore - availableMB()) / float64(len(idle)-fewIdle)
	shares := coreShare(ctx, min(idleWindow, time.Duration(r.Samples)*2*time.Second), pids, agents)
	if err := r.timeCreates(ctx, taken, many); err != nil {
		return err
	}

	name, p50 := fmt.Sprintf("%d idle base sandboxes", len(idle)), r.addMeasures(taken, "", few, many)
	// The pools' are among them, and are larger.
	r.addTarget(name, "the median PSS <= 20 MB", "MB", median(memory), 20)
	r.addTarget(name, "<= 5% of a core, with what they add to the node's", "%", shares[0]+shares[1]-agentsBefore, 5)
	r.addTarget(many, fmt.Sprintf("p50 <= that beside %d", fewIdle), "ms", p50[many], p50[few])
	r.addFigure(name+": the host's memory for each, its kernel's included", "MB", hostMB)
	r.addFigure(name+": their own share of a core", "%", shares[0])
	r.addFigure(name+": the node's", "%", shares[1])
	return nil
}

func (r *run) timeCreates(ctx context.Context, taken samples, name string) error {
	for range min(r.Samples, densitySamples) {
		var sandbox *skerry.Sandbox
		if err := r.awaitCalm(ctx); err != nil {
			return err
		}
		if err := taken.time(name, func() (err error) { sandbox, err = r.create(ctx, false); return err }); err != nil {
			return err
		}
		if err := sandbox.Kill(ctx); err != nil {
			return err
		}
	}
	return r.awaitAllCalm(ctx)
}

// coreShare returns how much of one core each set of processes takes for a time, in percent.
func coreShare(ctx context.Context, d time.Duration, sets ...[]int) (shares []float64) {
	for _, pids := range sets {
		shares = append(shares, cpuOf(pids).Seconds())
	}
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	for i, pids := range sets {
		shares[i] = 100 * (cpuOf(pids).Seconds() - shares[i]) / d.Seconds()
	}
	return shares
}

// availableMB returns zero if it cannot tell.
func availableMB() float64 {
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if mem, _ := fs.Meminfo(); mem.MemAvailable != nil {
			return float64(*mem.MemAvailable) / 1024
		}
	}
	return 0
}
