package arrival

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/storepb"
)

// Format is the version of a fill's folder.
const Format = 1

const (
	blockBytes = 1 << 20
	// pinFile is beside the three others in a fill's own folder, and is written last.
	pinFile = "pin"
)

// A Fill is one layer on its way.
type Fill struct {
	id    store.LayerID
	layer *store.Layer
	dir   string

	data, arrived, wanted *os.File
	arrivedInfo           os.FileInfo

	// snapshots are the folders that it has been linked into. Fetcher.mu guards them.
	snapshots []string

	done chan struct{} // closed once err is set
	err  error
}

// Wait returns nil once the layer is whole.
func (f *Fill) Wait(ctx context.Context) error {
	select {
	case <-f.done:
		return f.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func pathOf(dir string, id store.LayerID, suffix string) string {
	return filepath.Join(dir, strings.TrimSuffix(id.Name, machine.LayerSuffix)+suffix)
}

func blocksOf(layer *store.Layer) int { return int((layer.Size() + blockBytes - 1) / blockBytes) }

func createFiles(dir string, layer *store.Layer) error {
	pin, err := proto.Marshal(layer.Pin())
	if err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	id := layer.ID()
	zeros := make([]byte, blocksOf(layer))
	err = errors.Join(
		allocate(pathOf(dir, id, machine.LayerSuffix), layer.Size()),
		os.WriteFile(pathOf(dir, id, machine.ArrivedSuffix), zeros, 0o644),
		os.WriteFile(pathOf(dir, id, machine.WantedSuffix), zeros, 0o644),
	)
	if err != nil {
		return err
	}
	// Not synced: what would lose this file would end the machines too.
	return os.WriteFile(filepath.Join(dir, pinFile), pin, 0o600)
}

// allocate takes a file's room now, where it can, so that a disk that fills stops no machine.
func allocate(path string, size int64) error {
	f, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o644)
	if err != nil {
		return err
	}
	err = os.NewSyscallError("fallocate", unix.Fallocate(int(f.Fd()), 0, 0, size))
	if errors.Is(err, errors.ErrUnsupported) {
		err = f.Truncate(size)
	}
	return errors.Join(err, f.Close())
}

func openFill(s *store.Store, dir string) (*Fill, error) {
	pin := &storepb.Pin{}
	if err := stored.Read(filepath.Join(dir, pinFile), pin, Format); err != nil {
		return nil, err
	}
	layer, err := s.OpenLayer(pin)
	if err != nil {
		return nil, err
	}
	f := &Fill{id: layer.ID(), layer: layer, dir: dir, done: make(chan struct{})}
	files := map[string]**os.File{
		machine.LayerSuffix:   &f.data,
		machine.ArrivedSuffix: &f.arrived,
		machine.WantedSuffix:  &f.wanted,
	}
	for suffix, file := range files {
		*file, err = os.OpenFile(pathOf(dir, f.id, suffix), os.O_RDWR, 0)
		if err != nil {
			f.close()
			return nil, err
		}
	}
	f.arrivedInfo, err = f.arrived.Stat()
	if err != nil {
		f.close()
		return nil, err
	}
	return f, nil
}

func (f *Fill) close() {
	f.data.Close()
	f.arrived.Close()
	f.wanted.Close()
}

// linkInto links the layer last, so that it is never there without the other two.
func (f *Fill) linkInto(dir string) error {
	f.snapshots = append(f.snapshots, dir)
	for _, suffix := range []string{machine.WantedSuffix, machine.ArrivedSuffix, machine.LayerSuffix} {
		if err := os.Link(pathOf(f.dir, f.id, suffix), pathOf(dir, f.id, suffix)); err != nil {
			return err
		}
	}
	return nil
}

// isLinked reports whether a snapshot or a machine has the layer.
func (f *Fill) isLinked() bool {
	info, err := f.arrived.Stat()
	return err != nil || info.Sys().(*syscall.Stat_t).Nlink > 1
}

func (f *Fill) removeSideFiles() {
	for _, dir := range f.snapshots {
		// The snapshot may be gone. Otherwise, one that stays says that all has arrived.
		_ = os.Remove(pathOf(dir, f.id, machine.ArrivedSuffix))
		_ = os.Remove(pathOf(dir, f.id, machine.WantedSuffix))
	}
}
