package gvisor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/node/sparse"
)

// A snapshot's pages are in layers, which never change. Copies map them, and each later
// snapshot adds one with the pages that have changed. A machine keeps hard links to those
// that it uses, so any snapshot can be removed without harm to it or to the others.

const arrivalPoll = 20 * time.Millisecond

// checkpointFiles are in the order in which the sentry takes them. The last stays empty.
var checkpointFiles = []string{"checkpoint.img", "pages_meta.img", "pages.img"}

// layerFolder is the path of a machine's LayersDir.
type layerFolder string

func layersOf(spec machine.Spec) layerFolder {
	return layerFolder(filepath.Join(spec.Dir, machine.LayersDir))
}

func (f layerFolder) path(name string) string { return filepath.Join(string(f), name) }

// take links the layers of a snapshot that is about to be restored.
func (f layerFolder) take(ctx context.Context, snapshot string) error {
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(snapshot)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name, isLayer := strings.CutSuffix(entry.Name(), machine.LayerSuffix)
		if !isLayer {
			continue
		}
		if err := f.takeLayer(ctx, snapshot, name); err != nil {
			return fmt.Errorf("keeping a snapshot's layer: %w", err)
		}
	}
	return nil
}

func (f layerFolder) takeLayer(ctx context.Context, snapshot, name string) error {
	source := filepath.Join(snapshot, name)
	// The layer comes last, so that it is never here without them while it is incomplete.
	for _, suffix := range []string{machine.ArrivedSuffix, machine.WantedSuffix} {
		err := os.Link(source+suffix, f.path(name+suffix))
		if errors.Is(err, syscall.EXDEV) {
			err = awaitArrival(ctx, source+machine.ArrivedSuffix, nil) // it is about to be copied
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return linkOrCopy(source+machine.LayerSuffix, f.path(name+machine.LayerSuffix))
}

// linkOrCopy allows for a cache that is a filesystem of its own.
func linkOrCopy(from, to string) error {
	err := os.Link(from, to)
	if errors.Is(err, syscall.EXDEV) {
		return sparse.MergeToFile(to, []string{from})
	}
	return err
}

// awaitAll returns once every layer is complete.
func (f layerFolder) awaitAll(ctx context.Context, ended <-chan struct{}) error {
	entries, err := os.ReadDir(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return nil // it was booted, and has none yet
	}
	for _, entry := range entries {
		if err == nil && strings.HasSuffix(entry.Name(), machine.ArrivedSuffix) {
			err = awaitArrival(ctx, f.path(entry.Name()), ended)
		}
	}
	return err
}

func awaitArrival(ctx context.Context, path string, ended <-chan struct{}) error {
	for {
		if isWhole, err := machine.HasArrived(path); isWhole || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("its memory is still being fetched: %w", ctx.Err())
		case <-ended:
			return machine.ErrGone
		case <-time.After(arrivalPoll):
		}
	}
}

// keepOnly removes the files of all other layers, and returns the names of those that are left.
func (f layerFolder) keepOnly(names []string) (kept []string, _ error) {
	entries, err := os.ReadDir(string(f))
	for _, entry := range entries {
		name, isLayer := strings.CutSuffix(entry.Name(), machine.LayerSuffix)
		if isLayer && slices.Contains(names, name) {
			kept = append(kept, entry.Name())
		} else {
			err = errors.Join(err, os.Remove(f.path(entry.Name())))
		}
	}
	return kept, err
}

// checkpoint has the sentry add a layer, and puts all that a restore needs in dir.
// Every layer must be complete.
func (f layerFolder) checkpoint(ctx context.Context, spec machine.Spec, dir string) error {
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return err
	}
	name := machine.NewLayerID()
	var paths []string
	for _, file := range checkpointFiles {
		paths = append(paths, filepath.Join(dir, file))
	}
	// The sentry may go on using the layer even if we never hear back, so it is the machine's.
	paths = append(paths, f.path(name+machine.LayerSuffix))

	var files []*os.File
	for _, path := range paths {
		file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_RDWR, 0o444)
		if err != nil {
			return err
		}
		defer file.Close()
		files = append(files, file)
	}
	var reply struct {
		Layers []string
		Error  string
	}
	arg := map[string]string{"Name": name}
	if err := call(ctx, spec, "containerManager.CheckpointLayer", arg, &reply, files...); err != nil {
		return err
	}

	// The reply only picks among the machine's own files, and is never used as a path.
	layers, err := f.keepOnly(reply.Layers)
	switch {
	case reply.Error != "":
		return fmt.Errorf("saving: %.1000s", reply.Error)
	case err != nil:
		return err
	case len(layers) != len(reply.Layers):
		return errors.New("one of its layers has been removed from the node's disk")
	}
	for _, layer := range layers {
		if err := linkOrCopy(f.path(layer), filepath.Join(dir, layer)); err != nil {
			return err
		}
	}
	return nil
}
