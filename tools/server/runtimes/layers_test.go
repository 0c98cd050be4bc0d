package runtimes

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/runtime/machine"
)

// layerSizes returns those of the layers in dir, by name.
func (s suite) layerSizes(dir string) map[string]int64 {
	paths, err := filepath.Glob(filepath.Join(dir, "*.layer"))
	s.check(err)
	sizes := map[string]int64{}
	for _, path := range paths {
		info, err := os.Stat(path)
		s.check(err)
		sizes[filepath.Base(path)] = info.Size()
	}
	return sizes
}

// addedMB is the size of the layers that a snapshot has, and an earlier one lacks.
func (s suite) addedMB(earlier, later *instance.Snapshot) (total int64) {
	had := s.layerSizes(earlier.Dir)
	for name, size := range s.layerSizes(later.Dir) {
		if had[name] == 0 {
			total += size
		}
	}
	return total >> 20
}

func (s suite) atMost(what string, got, limit int64) {
	s.Helper()
	if got > limit {
		s.Errorf("%s: %d, and should be at most %d", what, got, limit)
	}
}

func testSharedMemory(s suite) {
	g := s.start()
	g.python("import os, zlib; data = bytearray(os.urandom(1 << 20)) * 150")
	sum := g.python("zlib.crc32(data)")
	child := s.restore(g.save())
	for _, each := range []guest{g, child} {
		s.equal(each.python("zlib.crc32(data)"), sum)
		s.atMost("MB of its own", each.MemoryMB(), 75)
		s.atMost("MB that do not count against its limit", 150-each.UsedMB(), 0)
	}
	child.python("del data")
	s.atMost("MB that count once they are freed", child.UsedMB(), 140)
}

func testFreedPagesLeaveSnapshots(s suite) {
	g := s.start()
	g.sh("head -c 100M /dev/urandom >/dev/shm/large; head -c 4M /dev/urandom >/dev/shm/kept; cksum /dev/shm/kept >sum")
	g.save()
	g.sh("rm /dev/shm/large")
	snapshot := g.save()
	s.atMost("MB of its own layers", s.addedMB(s.template, snapshot), 20)
	s.equal(s.restore(snapshot).sh("cksum /dev/shm/kept | cmp - sum && echo whole"), "whole")
}

// A mapped file has to be copied out of its layer, but is not saved again for that.
func testMappedFilesAreSavedOnce(s suite) {
	g := s.start()
	g.sh("head -c 40M /dev/urandom >file")
	g.python("import mmap, zlib; file = open('file', 'r+b'); mapped = mmap.mmap(file.fileno(), 0)")
	first := g.save()
	child := s.restore(first)
	sum := child.python("mapped[12345] ^= 1; zlib.crc32(mapped)")
	second := child.save()
	s.atMost("MB added", s.addedMB(first, second), 15)
	s.equal(s.restore(second).python("zlib.crc32(open('file', 'rb').read())"), sum)
}

// Each page is a mapping of its own here, and there are more than a host allows a process.
func testFragmentedMemory(s suite) {
	g := s.start()
	g.python("import mmap; data = mmap.mmap(-1, 280 << 20, mmap.MAP_PRIVATE); data[::8192] = b'x' * (280 << 7)")
	g.python("import ctypes; address = ctypes.c_size_t(ctypes.addressof(ctypes.c_char.from_buffer(data)))")
	g.python("ctypes.CDLL(None).mprotect(address, 280 << 20, mmap.PROT_READ)") // so that reads do not copy
	child := s.restore(g.save())
	s.equal(child.python("data[::4096] == b'x\\0' * (280 << 7)"), "True")
}

func testFullDiskUnderALayer(s suite) {
	g := s.start()
	g.sh("head -c 30M /dev/urandom >/dev/shm/memory; cksum /dev/shm/memory >sum")

	// The machine's layers move to a filesystem that has no room for the next.
	folders, err := filepath.Glob(filepath.Join(s.cfg.Dir, "machines", "*", "layers"))
	s.check(err)
	var folder string
	for _, candidate := range folders {
		if g.runsIn(filepath.Dir(candidate)) {
			folder = candidate
		}
	}
	size := s.addedMB(&instance.Snapshot{Dir: s.TempDir()}, s.template) + 10
	s.check(unix.Mount("tmpfs", folder, "tmpfs", 0, fmt.Sprintf("size=%dm", size)))
	defer unix.Unmount(folder, unix.MNT_DETACH) //nolint:errcheck // the suite looks for mounts that are left
	for name := range s.layerSizes(s.template.Dir) {
		s.check(exec.CommandContext(s.ctx(), "cp", filepath.Join(s.template.Dir, name), folder).Run())
	}

	_, err = g.trySave(s.TempDir(), machine.SnapshotOptions{})
	s.contains(fmt.Sprint(err), "no space left")
	s.equal(s.layerSizes(folder), s.layerSizes(s.template.Dir))
	s.check(unix.Mount("", folder, "", unix.MS_REMOUNT, "size=1g"))
	s.equal(s.restore(g.save()).sh("cksum /dev/shm/memory | cmp - sum && echo whole"), "whole")
}

// runsIn reports whether dir is the machine's.
func (g guest) runsIn(dir string) bool {
	pid, _ := os.ReadFile(filepath.Join(dir, "sentry.pid")) // another machine's may be going
	for _, own := range g.PIDs() {
		if fmt.Sprint(own) == string(pid) {
			return true
		}
	}
	return false
}

func testPrestarted(s suite) {
	g := s.start()
	g.sh("echo saved >file")
	snapshot := g.save()
	unused, err := s.host.Launch(s.ctx(), s.template, instance.ForPool)
	s.check(err)
	unused.Destroy()

	prestarted, err := s.host.Launch(s.ctx(), s.template, instance.ForPool)
	s.check(err)
	in, err := prestarted.Restore(s.ctx(), snapshot, instance.ForUser)
	s.check(err)
	defer in.Destroy()
	s.equal(guest{in, s}.sh("cat file"), "saved")
}
