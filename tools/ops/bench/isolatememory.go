package bench

import (
	"context"
	"errors"
	"time"

	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/tools/ops/dev"
)

// A nodeMemory is all the memory that isolates can take on a world's host.
type nodeMemory struct {
	agentMB float64
	// workersMB is that of all machines. The pools' do not change.
	workersMB float64
	// filesMB is the most page cache that the world's files can take.
	filesMB float64
	// kernelMB is the whole host's slabs, which have those files' inodes.
	kernelMB float64
}

func (m nodeMemory) total() float64 { return m.agentMB + m.workersMB + m.filesMB + m.kernelMB }

// An isolateMemory compares a world with what it was before the run's first isolate. So it counts the
// workers whole, and whatever earlier isolates have left behind. The agent counts whole too, since it may
// have had room to spare before.
type isolateMemory struct {
	deployment *deployment
	world      world
	before     *nodeMemory
}

// begin has to come before the first isolate. Later calls do nothing.
func (m *isolateMemory) begin(ctx context.Context) error {
	if m.before != nil {
		return nil
	}
	now, err := m.measure(ctx)
	m.before = &now
	return err
}

// added lets the isolates become idle first.
func (m *isolateMemory) added(ctx context.Context) (nodeMemory, error) {
	time.Sleep(idleAfter)
	now, err := m.measure(ctx)
	return nodeMemory{
		agentMB:   now.agentMB,
		workersMB: max(0, now.workersMB-m.before.workersMB),
		filesMB:   max(0, now.filesMB-m.before.filesMB),
		kernelMB:  max(0, now.kernelMB-m.before.kernelMB),
	}, err
}

func (m *isolateMemory) measure(ctx context.Context) (now nodeMemory, err error) {
	if now.workersMB, err = m.world.settledMemoryMB(ctx, m.deployment); err != nil {
		return now, err
	}
	processes, listErr := dev.Processes(m.world.dir)
	for _, p := range processes {
		if p.Role == identity.Node {
			now.agentMB += processMB(p.PID)
		}
	}
	_, filesMB, diskErr := diskUsage(m.world.dir)
	now.filesMB, now.kernelMB = filesMB, slabMB()
	return now, errors.Join(listErr, diskErr)
}
