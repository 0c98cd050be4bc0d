package gvisor

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/node/runtime/machine"
)

// Parts of the names of files that only a sentry's descriptors lead to.
const (
	writableLayer = "filestore"
	// The sizes of these two are how much of the guest's memory and disk is mapped from layers.
	sharedMemoryGauge = "runsc-shared-memory"
	sharedDiskGauge   = "runsc-shared-disk"
)

// descriptors finds a sentry's unnamed files.
type descriptors struct {
	mu    sync.Mutex
	paths map[string]string // under /proc, by the names above; empty until they have been found
}

// stat reports false if the sentry has no such file, or has ended.
func (d *descriptors) stat(pid int, name string) (fs.FileInfo, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.paths) == 0 {
		d.paths = findDescriptors(pid)
	}
	info, err := os.Stat(d.paths[name])
	return info, err == nil
}

func findDescriptors(pid int) map[string]string {
	found := map[string]string{}
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid)) // the pattern is valid
	for _, path := range paths {
		target, _ := os.Readlink(path) // it may have been closed
		for _, name := range []string{writableLayer, sharedMemoryGauge, sharedDiskGauge} {
			if found[name] == "" && strings.Contains(filepath.Base(target), name) {
				found[name] = path
			}
		}
	}
	return found
}

// DiskBytes implements machine.Machine.
func (s *sentry) DiskBytes() int64 {
	info, ok := s.descriptors.stat(s.PID(), writableLayer)
	if !ok {
		return 0
	}
	return diskspace.Allocated(info)
}

// SharedBytes implements machine.Sharer.
func (s *sentry) SharedBytes(of machine.Resource) int64 {
	gauge := sharedMemoryGauge
	if of == machine.Disk {
		gauge = sharedDiskGauge
	}
	info, ok := s.descriptors.stat(s.PID(), gauge)
	if !ok {
		return 0
	}
	return info.Size()
}
