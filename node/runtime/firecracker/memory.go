package firecracker

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/sync/singleflight"

	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/node/sparse"
)

const (
	// mergedFile, in a snapshot, is its memory as one file, on a host that has no views.
	// The first restore makes it.
	mergedFile = "merged"
	// mappedDir, in a machine's directory, links to the layers of its view. They take disk until
	// it ends, also after a compaction, and the node's cache counts those that have links.
	mappedDir = "mapped"
)

// memoryFiles gives all copies of a snapshot one file to map, so that they share their pages.
// Its zero value is ready for use.
type memoryFiles struct {
	merges singleflight.Group // by snapshot

	mu    sync.Mutex
	views map[fileID]*sharedView // by the top layer, which determines all of the memory
}

// A fileID is not reused while a view has the file open.
type fileID struct{ device, inode uint64 }

type sharedView struct {
	open  func() (*sparse.View, error) // mounts it at the first call
	users int                          // guarded by memoryFiles.mu
}

// attach puts a snapshot's memory in a VM's jail.
func (m *memoryFiles) attach(v *vm, snapshot string) error {
	layers, err := chain{snapshot, memoryFile}.paths()
	if err != nil {
		return err
	}
	switch len(layers) {
	case 0:
		return fmt.Errorf("%s has no memory: %w", snapshot, os.ErrNotExist)
	case 1:
		return os.Link(layers[0], v.jail.path(memoryFile))
	}

	merged := filepath.Join(snapshot, mergedFile)
	if !exists(merged) {
		err := m.attachView(v, snapshot, layers)
		if !errors.Is(err, sparse.ErrNoView) {
			return err
		}
	}
	_, err, _ = m.merges.Do(snapshot, func() (any, error) {
		if exists(merged) {
			return merged, nil
		}
		return merged, sparse.MergeToFile(merged, layers)
	})
	if err != nil {
		return err
	}
	return os.Link(merged, v.jail.path(memoryFile))
}

func (m *memoryFiles) attachView(v *vm, snapshot string, layers []string) error {
	view, release, err := m.acquire(layers)
	if err != nil {
		return err
	}
	go func() {
		<-v.Done()
		release()
	}()
	if err := os.Mkdir(v.path(mappedDir), 0o700); err != nil {
		return err
	}
	if err := (chain{snapshot, memoryFile}).linkTo(v.path(mappedDir)); err != nil {
		return err
	}
	return v.bindMemory(view)
}

// bindMemory mounts a view in the jail of a VM that has no guest yet.
func (v *vm) bindMemory(view *sparse.View) error {
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/mnt", v.PID()))
	if err != nil {
		return err
	}
	defer namespace.Close()
	// The PID may be another process's by now. Only the jail's own namespace has this root.
	if !sameFile(fmt.Sprintf("/proc/%d/root", v.PID()), string(v.jail)) {
		return machine.ErrGone
	}
	err = v.jail.create(memoryFile, func(*os.File) error { return nil })
	if err != nil {
		return err
	}
	return view.Bind(namespace, "/"+memoryFile)
}

// acquire returns the view of the layers, which is closed once all its users have released it.
func (m *memoryFiles) acquire(layers []string) (_ *sparse.View, release func(), _ error) {
	info, err := os.Stat(layers[len(layers)-1])
	if err != nil {
		return nil, nil, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	id := fileID{stat.Dev, stat.Ino}

	m.mu.Lock()
	if m.views == nil {
		m.views = map[fileID]*sharedView{}
	}
	shared := m.views[id]
	if shared == nil {
		shared = &sharedView{open: sync.OnceValues(func() (*sparse.View, error) { return sparse.OpenView(layers) })}
		m.views[id] = shared
	}
	shared.users++
	m.mu.Unlock()

	view, err := shared.open()
	release = func() {
		last := m.release(id)
		if last && view != nil {
			view.Close()
		}
	}
	if err != nil {
		release()
		return nil, nil, err
	}
	return view, release, nil
}

// release reports whether the caller was the view's last user.
func (m *memoryFiles) release(id fileID) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	shared := m.views[id]
	shared.users--
	if shared.users > 0 {
		return false
	}
	delete(m.views, id)
	return true
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
