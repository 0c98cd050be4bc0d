//go:build e2e

package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"skerry.dev/skerry/node/host/cgroup"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored"
)

// group returns the cgroup that holds a node's machines, or nil if there is none.
func (w world) group(node string) *cgroup.Group {
	host := &nodepb.Host{}
	if stored.Read(filepath.Join(w.dir, node, "host"), host, nodepb.Format) != nil {
		return nil
	}
	group, _ := cgroup.Reopen(cgroup.Dirs{CPU: host.CpuCgroup, Memory: host.MemoryCgroup, PIDs: host.PidsCgroup})
	return group
}

// machines returns the names of a node's machine directories.
func (w world) machines(node string) (names []string) {
	entries, _ := os.ReadDir(filepath.Join(w.dir, node, "machines"))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// awaitMachines waits until a node has exactly n directories, cgroups and network links.
func (w world) awaitMachines(node string, n int) {
	w.Helper()
	w.eventually(fmt.Sprintf("%s has %d machines, and nothing else", node, n), func() bool {
		dirs := w.machines(node)
		links := w.exec("nsenter", "--net="+filepath.Join(w.dir, node, "hub.netns"), "cat", "/proc/self/net/dev")
		return len(dirs) == n && slices.Equal(dirs, w.group(node).Children()) && strings.Count(links, "slot") == n
	})
}

func (w world) storeDir(region string) string { return filepath.Join(w.dir, region+"-store") }

func filesUnder(dir string) (paths []string) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			paths = append(paths, path)
		}
		return nil // files come and go meanwhile
	})
	return paths
}

// stored returns the files in one folder of a region's store, but for those of the nodes' parts.
func (w world) stored(region, folder string) []string {
	paths := filesUnder(filepath.Join(w.storeDir(region), folder))
	packs := packsOfParts(w.storeDir(region))
	return slices.DeleteFunc(paths, func(path string) bool {
		return isOfPart.MatchString(path) || slices.Contains(packs, path)
	})
}

// storedData returns the chunks and packs of a region's snapshots.
func (w world) storedData(region string) []string {
	return slices.Concat(w.stored(region, "chunks"), w.stored(region, "packs"))
}

// inStore returns the files of a region's store that an empty one would not have.
func (w world) inStore(region string) []string {
	return slices.DeleteFunc(w.stored(region, ""), func(path string) bool {
		name := filepath.Base(path)
		isBookkeeping := name == "identity" || name == "released" || strings.HasSuffix(path, "labels/skerry/watermark")
		// A node that is killed leaves these for an hour.
		isTemporary := filepath.Base(filepath.Dir(path)) == "tmp"
		return isBookkeeping || isTemporary
	})
}

// awaitNothingSaved waits until a region has no sandbox, and no byte of a snapshot.
func (w world) awaitNothingSaved(region string) {
	w.Helper()
	w.awaitSandboxes(region, 0)
	w.eventually("the store and the caches are empty", func() bool {
		left := w.inStore(region)
		for _, node := range w.region(region).Nodes {
			left = append(left, filesUnder(filepath.Join(w.dir, node.Name, "cache"))...)
			if node.Frozen > 0 {
				return false
			}
		}
		return len(left) == 0
	})
}

func (w world) wantNothingLeft() {
	entries, _ := os.ReadDir(w.dir)
	for _, entry := range entries {
		if name := entry.Name(); w.group(name) != nil || len(w.machines(name)) > 0 {
			w.Errorf("%s left its cgroup or machines behind", name)
		}
	}
	procs, _ := procfs.AllProcs()
	for _, proc := range procs {
		args, _ := proc.CmdLine()
		// That one ends a moment after the last of an ordinary user's.
		if strings.Contains(strings.Join(args, " "), w.dir) && args[0] != "skerry-namespaces" {
			w.Errorf("process %d is left: %.200q", proc.PID, args)
		}
	}
	if mounts, _ := os.ReadFile("/proc/self/mounts"); strings.Contains(string(mounts), filepath.Dir(w.dir)) {
		w.Errorf("a mount is left:\n%s", mounts)
	}
	for name, text := range w.logs() {
		for _, alarm := range []string{"panic", "DATA RACE", w.env["E2B_API_KEY"], w.env["SKERRY_ADMIN_KEY"]} {
			if i := strings.Index(text, alarm); alarm != "" && i >= 0 {
				w.Errorf("%s has %.4000s", name, text[i:])
			}
		}
	}
}
