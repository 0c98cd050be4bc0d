package bench

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	skerry "skerry.dev/skerry/sdk/go"
)

// A deployment is the system under test, as seen through its gateway.
type deployment struct {
	client   *skerry.Client
	admin    *skerry.Admin
	runtime  string
	template api.Template // the one that is measured
}

func openDeployment(ctx context.Context, cfg Config) (*deployment, error) {
	runtime, err := Runtime(ctx, cfg.Admin)
	if err != nil {
		return nil, err
	}
	template, err := cfg.Admin.Template(ctx, cfg.Template)
	if err != nil {
		return nil, err
	}
	if template.PoolSize == 0 && cfg.usesTemplate() {
		return nil, fmt.Errorf("template %s has no pool; give it one with `skerry templates set %[1]s --pool 4`",
			template.ID)
	}
	return &deployment{client: cfg.Client, admin: cfg.Admin, runtime: runtime, template: template}, nil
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

// allNodes returns the reachable nodes of every healthy region.
func allNodes(regions []api.RegionStatus) (nodes []api.NodeStatus) {
	for i := range regions {
		nodes = append(nodes, nearestNodes(regions[i:i+1])...)
	}
	return nodes
}

func machineSpec(t api.Template) *directorypb.MachineSpec {
	return &directorypb.MachineSpec{
		Cpus:               t.CPUCount,
		MemoryMb:           t.MemoryMB,
		DiskMb:             t.DiskSizeMB,
		PreloadInterpreter: t.PreloadInterpreter,
	}
}

// options are those of a plain create of the measured template.
func (d *deployment) options(timeout time.Duration) skerry.CreateOptions {
	return skerry.CreateOptions{Template: d.template.ID, Timeout: timeout}
}

func (d *deployment) create(ctx context.Context, timeout time.Duration) (*skerry.Sandbox, error) {
	return d.client.Create(ctx, d.options(timeout))
}

// createAll fills a slice with new sandboxes, and fails unless all are in one region.
func (d *deployment) createAll(
	ctx context.Context, into []*skerry.Sandbox, atOnce int, opts skerry.CreateOptions,
) error {
	var creates errgroup.Group
	creates.SetLimit(atOnce)
	var first sync.Once
	var region string
	for i := range into {
		creates.Go(func() error {
			sandbox, err := d.client.Create(ctx, opts)
			if err != nil {
				return err
			}
			into[i] = sandbox
			first.Do(func() { region = sandbox.Region })
			if sandbox.Region != region {
				return fmt.Errorf("sandboxes went to both %s and %s", region, sandbox.Region)
			}
			return nil
		})
	}
	return creates.Wait()
}

// agentPeakMB returns the most memory that a node agent of the nearest region has used.
func (d *deployment) agentPeakMB(ctx context.Context) (peak int64, _ error) {
	regions, err := d.admin.Status(ctx)
	for _, node := range nearestNodes(regions) {
		peak = max(peak, node.AgentPeakMB)
	}
	return peak, err
}

func runCell(ctx context.Context, sandbox *skerry.Sandbox, code string) error {
	return runWhole(ctx, sandbox, skerry.Cell{Code: code})
}

func runTrivialCell(ctx context.Context, sandbox *skerry.Sandbox) error {
	result, err := sandbox.RunCode(ctx, "1 + 1")
	if err == nil && result.Value != "2" {
		return fmt.Errorf("1 + 1 gave %+v", result)
	}
	return err
}

// runTrivialCells runs one in every sandbox, a few at a time.
func runTrivialCells(ctx context.Context, sandboxes []*skerry.Sandbox) error {
	var calls errgroup.Group
	calls.SetLimit(runtime.NumCPU())
	for _, sandbox := range sandboxes {
		calls.Go(func() error { return runTrivialCell(ctx, sandbox) })
	}
	return calls.Wait()
}

// killAll skips nil sandboxes, and also works once ctx has ended.
func killAll(ctx context.Context, sandboxes ...*skerry.Sandbox) (err error) {
	for _, sandbox := range sandboxes {
		if sandbox != nil {
			err = errors.Join(err, sandbox.Kill(context.WithoutCancel(ctx)))
		}
	}
	return err
}
