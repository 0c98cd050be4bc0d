package instance

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/e2b/processpb"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/isolatepb"
	"skerry.dev/skerry/proto/nodepb"
)

const (
	// workersDir has a folder for each root image, with the snapshot of a worker in it.
	workersDir = "workers"

	maxWorkerCPUs = 16
	// workerDiskMB is for the daemon. The worker program may write nowhere.
	workerDiskMB = 64
	listenRetry  = 20 * time.Millisecond
	// maxComplaintBytes of the program's output explain why it did not start.
	maxComplaintBytes = 1 << 10
)

// A Worker is an instance that runs the worker program for isolates. It has no way out, and no
// claim, so a later agent destroys it.
type Worker struct {
	in        *Instance
	stopWatch context.CancelFunc
}

// StartWorker starts a worker from a root image that the host keeps. The first of each image is
// booted and saved, once its engines are compiled, and all are restored from that.
func (h *Host) StartWorker(ctx context.Context, image string) (*Worker, error) {
	if !h.kept.PinImage(image) {
		return nil, fmt.Errorf("the node lacks the image %s, which has the isolate's engine", image)
	}
	snapshot, err := h.workerSnapshot(ctx, image)
	if err != nil {
		return nil, fmt.Errorf("preparing a worker: %w", err)
	}
	in, err := h.Restore(ctx, snapshot, ForUser)
	if err != nil {
		if ctx.Err() == nil {
			_ = snapshot.Discard() // it may be damaged. Another start may have discarded it already
		}
		return nil, fmt.Errorf("starting a worker: %w", err)
	}
	life, stopWatch := context.WithCancel(context.Background())
	go in.WatchMemory(life)
	return &Worker{in, stopWatch}, nil
}

// Dial connects to the worker program.
func (w *Worker) Dial(ctx context.Context) (net.Conn, error) {
	return w.in.slot.Dial(ctx, isolatepb.Port)
}

// Done is as in Instance.
func (w *Worker) Done() <-chan struct{} { return w.in.Done() }

// Destroy is as in Instance.
func (w *Worker) Destroy() {
	w.stopWatch()
	w.in.Destroy()
}

// workerSnapshot makes the snapshot first, if need be. It is only a cache.
func (h *Host) workerSnapshot(ctx context.Context, image string) (*Snapshot, error) {
	spec := &directorypb.MachineSpec{
		Cpus:     uint32(min(runtime.NumCPU(), maxWorkerCPUs)),
		MemoryMb: isolatepb.WorkerMemoryMB,
		DiskMb:   workerDiskMB,
	}
	h.savingWorker.Lock()
	defer h.savingWorker.Unlock()
	s, err := readSnapshot(h.path(workersDir, image, h.SnapshotName(spec)))
	if err == nil {
		return s, nil
	}
	parent := filepath.Dir(s.Dir)
	if err := errors.Join(h.pruneWorkers(), os.RemoveAll(parent), os.MkdirAll(parent, 0o700)); err != nil {
		return nil, err
	}
	in, err := h.allocate(ctx, h.cfg.Runtime, spec, &nodepb.Images{Root: image, Guest: h.kept.Installed().Guest})
	if err != nil {
		return nil, err
	}
	defer in.Destroy()
	_, err = startup{in, ForUser}.boot(ctx, "", func() error { return h.startWorkerProgram(ctx, in) })
	if err != nil {
		return nil, err
	}
	if err := writeTemplate(ctx, in, s); err != nil {
		return nil, errors.Join(err, os.RemoveAll(parent))
	}
	return s, nil
}

// pruneWorkers removes the snapshots of images that the host no longer keeps.
func (h *Host) pruneWorkers() (err error) {
	entries, _ := os.ReadDir(h.path(workersDir)) // there is none before the first worker
	_, images := h.kept.List()
	for _, entry := range entries {
		if !slices.Contains(images, entry.Name()) {
			err = errors.Join(err, os.RemoveAll(h.path(workersDir, entry.Name())))
		}
	}
	return err
}

// startWorkerProgram returns once the program is listening.
func (h *Host) startWorkerProgram(ctx context.Context, in *Instance) error {
	if err := h.prepareGuest(ctx, in, &guestpb.PrepareRequest{}); err != nil {
		return err
	}
	if err := in.guest.Individualise(ctx, &guestpb.RefreshRequest{}); err != nil { // a microVM gets its address
		return err
	}
	var follower sync.WaitGroup
	defer follower.Wait()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	follower.Go(func() {
		var output complaint
		err := (&BuildMachine{in}).follow(ctx, &processpb.Config{Cmd: isolatepb.Program}, func() {}, &output)
		fail(errors.Join(fmt.Errorf("the worker program has ended, and wrote %q", output), err))
	})
	for {
		if conn, err := in.slot.Dial(ctx, isolatepb.Port); err == nil {
			return conn.Close()
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-in.Done():
			return errors.New(in.Cause())
		case <-time.After(listenRetry):
		}
	}
}

// A complaint keeps the start of what is written to it.
type complaint []byte

func (c *complaint) Write(p []byte) (int, error) {
	*c = append(*c, p[:min(len(p), maxComplaintBytes-len(*c))]...)
	return len(p), nil
}
