package build

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"slices"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/proto/directorypb"
)

const (
	// stepsDiskMB is the least disk that steps have, however little the template's sandboxes do.
	stepsDiskMB = maxBytes >> 20
	// maxWritten is how many files a sandbox may have written before the next step gets a new one.
	// Each layer costs a look at them all, and beyond this a boot costs less.
	maxWritten = 2000
)

// A sandbox runs steps, for as long as it has the same files as their stage.
type sandbox struct {
	*instance.BuildMachine
	stage   *stage
	lineage string // of its files
	written int    // entries in its layers
	// root is what it has booted from, if that is not the stage's own image.
	root *image
}

// describe returns a text for a cache's key.
func describe(m proto.Message) string {
	text, _ := proto.MarshalOptions{Deterministic: true}.Marshal(m) // at worst a step fails for the same reason
	return string(text)
}

// change lays a step's layer over the stage. write makes that, unless the cache has one for the inputs.
func (j *build) change(shown string, inputs []string, write func(io.Writer) error) (entries int, err error) {
	key := fmt.Sprintf("step %s/%s", j.recipe.Tenant, digest(j.stage.lineage, digest(inputs...)))
	var layer *blob
	if !j.forced {
		layer = j.blobs.get(j.ctx, key)
	}
	if layer != nil {
		j.log.note(levelInfo, "CACHED %s", shown)
	} else {
		j.log.note(levelInfo, "%s", shown)
		if layer, err = j.blobs.put(j.ctx, key, write); err != nil {
			return 0, err
		}
	}
	j.stage.lineage = layer.id
	return countEntries(layer, maxWritten+1), j.stage.image.Apply(j.ctx, layer)
}

func countEntries(layer *blob, limit int) (count int) {
	for entries := tar.NewReader(io.NewSectionReader(layer, 0, layer.Size())); count < limit; count++ {
		if _, err := entries.Next(); err != nil {
			break
		}
	}
	return count
}

// changeInSandbox is change, for what act does to a sandbox's files.
func (j *build) changeInSandbox(shown string, inputs []string, act func(*sandbox) error) error {
	var in *sandbox
	entries, err := j.change(shown, inputs, func(w io.Writer) (err error) {
		if in, err = j.boot(); err != nil {
			return err
		}
		if err := act(in); err != nil {
			return err
		}
		return in.Layer(j.ctx, w)
	})
	if err == nil && in != nil {
		in.lineage = j.stage.lineage
		in.written += entries
	}
	return err
}

// boot returns a sandbox with the stage's files.
func (j *build) boot() (*sandbox, error) {
	if in := j.sandbox; in != nil && in.stage == j.stage && in.lineage == j.stage.lineage && in.written <= maxWritten {
		return in, nil
	}
	j.endSandbox()
	in := &sandbox{stage: j.stage, lineage: j.stage.lineage}
	if err := in.start(j); err != nil {
		in.closeRoot()
		return nil, fmt.Errorf("booting the image: %w", err)
	}
	go in.WatchMemory(j.ctx)
	j.requestMu.Lock()
	defer j.requestMu.Unlock()
	j.sandbox = in
	return in, in.OpenFor(j.request.Built)
}

func (in *sandbox) start(j *build) error {
	files := in.stage.image
	if slices.ContainsFunc(mountPoints, func(dir string) bool { return !files.Tree.Lstat(dir).IsDir() }) {
		// As in Docker, what only a running step needs is no part of the stage.
		in.root = files.Clone()
		files = in.root
		if err := errors.Join(addMountPoints(files.Tree), addHostname(files.Tree)); err != nil {
			return err
		}
	}
	root, err := files.Bootable(j.ctx)
	if err != nil {
		return err
	}
	spec := j.currentRequest().Built.Template.Spec
	forSteps := &directorypb.MachineSpec{Cpus: spec.Cpus, MemoryMb: spec.MemoryMb, DiskMb: max(spec.DiskMb, stepsDiskMB)}
	in.BuildMachine, err = j.cfg.Host.BootForSteps(j.ctx, forSteps, root)
	return err
}

func (in *sandbox) closeRoot() {
	if in.root != nil {
		in.root.Close()
	}
}

func (j *build) endSandbox() {
	j.requestMu.Lock()
	defer j.requestMu.Unlock()
	if j.sandbox != nil {
		j.sandbox.Destroy()
		j.sandbox.closeRoot()
		j.sandbox = nil
	}
}
