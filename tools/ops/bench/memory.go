package bench

import (
	"context"
	"time"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
)

// memoryBench measures the memory of idle base sandboxes, outside the deployment.
type memoryBench struct {
	deployment *deployment
	host       *instance.Host
	sandboxes  int
}

func newMemoryBench(e environment) benchmark {
	return memoryBench{deployment: e.deployment, host: e.baseline.host, sandboxes: e.cfg.Idle}
}

func (b memoryBench) run(ctx context.Context, report *Report) error {
	const name = "memory of an idle base sandbox"
	base, err := b.deployment.admin.Template(ctx, api.TemplateBase)
	if err != nil {
		return err
	}
	memory, err := b.meanFootprint(ctx, machineSpec(base))
	if err != nil {
		return err
	}
	report.addTarget(name, "PSS <= 20 MB", "MB", memory.pssMB, 20)
	if b.deployment.runtime == nodepb.Firecracker {
		report.addTarget(name, "private <= 5 MB", "MB", memory.privateMB, 5)
	}
	return nil
}

// meanFootprint runs all the sandboxes at once, so that they share what they would on a node.
func (b memoryBench) meanFootprint(ctx context.Context, spec *directorypb.MachineSpec) (mean footprint, _ error) {
	snapshot, err := b.host.Snapshot(ctx, spec)
	if err != nil {
		return footprint{}, err
	}
	var instances []*instance.Instance
	for range b.sandboxes {
		in, err := b.host.Restore(ctx, snapshot, instance.ForPool)
		if err != nil {
			return footprint{}, err
		}
		defer in.Destroy()
		instances = append(instances, in)
	}
	time.Sleep(settle)
	for _, in := range instances {
		f, err := footprintOf(in.PIDs())
		if err != nil {
			return footprint{}, err
		}
		mean.pssMB += f.pssMB / float64(b.sandboxes)
		mean.privateMB += f.privateMB / float64(b.sandboxes)
	}
	return mean, nil
}
