package instance

import (
	"sync"
	"time"

	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/node/runtime/machine"
)

// loadPoll is how often a restored layer is measured while it may still be growing.
const loadPoll = 2 * time.Second

// Loading reports whether a restore may still be filling the instance's writable layer.
func (in *Instance) Loading() bool {
	in.load.mu.Lock()
	defer in.load.mu.Unlock()
	return in.load.release != nil
}

// A diskLoad books the room for a copy of a snapshot's writable layer until that has been
// written, which a runtime may finish after the restore.
type diskLoad struct {
	mu      sync.Mutex
	bytes   int64
	release func()          // nil unless room is booked
	machine machine.Machine // nil until it has started
}

func (l *diskLoad) claim(disk *diskspace.Ledger, bytes int64, urgent bool) error {
	if bytes == 0 {
		return nil
	}
	release, err := disk.Claim(diskspace.Claim{Bytes: bytes, Urgent: urgent, Written: l.written})
	l.mu.Lock()
	defer l.mu.Unlock()
	l.bytes = bytes
	l.release = release
	return err
}

func (l *diskLoad) written() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.machine == nil {
		return 0
	}
	return l.machine.DiskBytes()
}

// follow lets go of the room once the machine's layer is whole, or has stopped growing. Blocks
// of zeros are not restored.
func (l *diskLoad) follow(m machine.Machine) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.release == nil {
		return
	}
	l.machine = m
	whole := l.bytes
	go func() {
		defer l.end()
		before, now := int64(-1), m.DiskBytes()
		for before < now && now < whole {
			time.Sleep(loadPoll)
			before, now = now, m.DiskBytes()
		}
	}()
}

func (l *diskLoad) end() {
	l.mu.Lock()
	release := l.release
	l.release = nil
	l.mu.Unlock()
	if release != nil {
		release() // not under mu, which the ledger takes under its own
	}
}
