package bench

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
)

const (
	idleMemory = "memory of an idle base sandbox"
	settle     = 3 * time.Second
)

func (r *run) measureMemory(ctx context.Context) error {
	base, err := r.Admin.Template(ctx, api.TemplateBase)
	if err != nil {
		return err
	}
	memory, err := idleFootprint(ctx, r.host, shapeOf(base), r.Idle)
	r.addTarget(idleMemory, "PSS <= 20 MB", "MB", memory.pssMB, 20)
	if r.Runtime == nodepb.Firecracker {
		r.addTarget(idleMemory, "private <= 5 MB", "MB", memory.privateMB, 5)
	}
	return err
}

// A footprint is the memory of one sandbox's host processes.
type footprint struct{ pssMB, privateMB float64 }

// idleFootprint returns the mean of n idle sandboxes, which share what they would on a node.
func idleFootprint(ctx context.Context, host *instance.Host, shape *directorypb.MachineSpec, n int) (mean footprint, _ error) {
	snapshot, err := host.Snapshot(ctx, shape)
	if err != nil {
		return mean, err
	}
	var instances []*instance.Instance
	for range n {
		in, err := host.Restore(ctx, snapshot, instance.ForPool)
		if err != nil {
			return mean, err
		}
		defer in.Destroy()
		instances = append(instances, in)
	}
	time.Sleep(settle)
	for _, in := range instances {
		if err := mean.add(in.PIDs(), 1/float64(n)); err != nil {
			return mean, err
		}
	}
	return mean, nil
}

// addressSpaces returns one process for each address space, which several may share.
func addressSpaces(pids []int) (distinct []int) {
	const kcmpVM = 1
	for _, pid := range pids {
		isShared := slices.ContainsFunc(distinct, func(other int) bool {
			order, _, errno := unix.Syscall6(unix.SYS_KCMP, uintptr(pid), uintptr(other), kcmpVM, 0, 0, 0)
			return errno == 0 && order == 0
		})
		if !isShared {
			distinct = append(distinct, pid)
		}
	}
	return distinct
}

func (f *footprint) add(pids []int, weight float64) error {
	for _, pid := range addressSpaces(pids) {
		var rollup procfs.ProcSMapsRollup
		proc, err := procfs.NewProc(pid)
		if err == nil {
			rollup, err = proc.ProcSMapsRollup()
		}
		if err != nil && !errors.Is(err, os.ErrNotExist) && !errors.Is(err, unix.ESRCH) {
			return err
		}
		f.pssMB += weight * float64(rollup.Pss) / (1 << 20)
		f.privateMB += weight * float64(rollup.PrivateClean+rollup.PrivateDirty) / (1 << 20)
	}
	return nil
}
