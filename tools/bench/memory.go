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
	"skerry.dev/skerry/proto/directorypb"
)

const (
	// idleSandboxes share the pages of the runtime and the image, as on a node.
	idleSandboxes = 50
	settle        = 3 * time.Second
)

// idleMemoryMB returns the mean PSS of idle sandboxes, over all their host processes.
func idleMemoryMB(ctx context.Context, host *instance.Host, shape *directorypb.Shape) (float64, error) {
	snapshot, err := host.Snapshot(ctx, shape)
	if err != nil {
		return 0, err
	}
	var instances []*instance.Instance
	for range idleSandboxes {
		in, err := host.Restore(ctx, snapshot, instance.ForPool)
		if err != nil {
			return 0, err
		}
		defer in.Destroy()
		instances = append(instances, in)
	}
	time.Sleep(settle)
	var total uint64
	for _, in := range instances {
		bytes, err := pss(in.PIDs())
		if err != nil {
			return 0, err
		}
		total += bytes
	}
	return float64(total) / idleSandboxes / (1 << 20), nil
}

// pss counts each address space once, though several processes may share it.
func pss(pids []int) (bytes uint64, err error) {
	const kcmpVM = 1
	var counted []int
	for _, pid := range pids {
		if slices.ContainsFunc(counted, func(other int) bool {
			order, _, errno := unix.Syscall6(unix.SYS_KCMP, uintptr(pid), uintptr(other), kcmpVM, 0, 0, 0)
			return errno == 0 && order == 0
		}) {
			continue
		}
		counted = append(counted, pid)
		var rollup procfs.ProcSMapsRollup
		proc, err := procfs.NewProc(pid)
		if err == nil {
			rollup, err = proc.ProcSMapsRollup()
		}
		if err != nil && !errors.Is(err, os.ErrNotExist) && !errors.Is(err, unix.ESRCH) {
			return 0, err
		}
		bytes += rollup.Pss
	}
	return bytes, nil
}
