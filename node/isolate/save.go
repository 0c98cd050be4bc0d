package isolate

import (
	"context"
	"errors"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/isolate/files"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/nodepb"
)

// SnapshotBytes estimates what a snapshot would take of the host's disk. A whole one is only links.
func (in *Instance) SnapshotBytes(opts machine.SnapshotOptions) int64 {
	if opts.DiskOnly {
		return in.state.StoredBytes(files.KeyPrefix)
	}
	return 0
}

// Save snapshots the isolate into the empty directory dir. After an error it runs on. With opts.Freeze it
// then does and answers nothing more, until Unfreeze.
//
// The snapshot names no platform, since it depends on neither the runtime nor the CPU's flags.
func (in *Instance) Save(ctx context.Context, dir string, opts instance.SaveOptions) (*nodepb.Snapshot, error) {
	if in.answers.isClosed() {
		return nil, errors.New("it is being paused")
	}
	if err := in.write(ctx, dir, opts); err != nil {
		if opts.Freeze {
			in.thaw()
		}
		return nil, err
	}
	snapshot := &nodepb.Snapshot{
		Format:   nodepb.Format,
		Images:   &nodepb.Images{Root: in.image},
		Spec:     in.spec,
		Env:      opts.Env,
		DiskOnly: opts.DiskOnly,
		Mark:     opts.Mark.GetName(),
	}
	if opts.Freeze || opts.KeepLog {
		snapshot.EgressLog = in.egress.Log()
	}
	return snapshot, nil
}

func (in *Instance) write(ctx context.Context, dir string, opts instance.SaveOptions) error {
	if opts.Freeze {
		if err := in.cells.Pause(ctx); err != nil {
			return err
		}
		// An upload that is still under way must not be acknowledged, since the snapshot may lack it.
		in.answers.close()
	}
	return in.cells.Hold(ctx, func() error {
		if err := in.files.Mark(opts.Mark); err != nil {
			return err
		}
		if opts.DiskOnly {
			return in.state.SaveOnly(dir, files.KeyPrefix)
		}
		return in.state.Save(dir)
	})
}

// ExpectPause keeps other snapshots from waiting long for a cell, until done is called.
func (in *Instance) ExpectPause() (done func()) { return in.cells.ExpectPause() }

// Unfreeze lets the isolate go on after a snapshot that froze it.
func (in *Instance) Unfreeze(context.Context) error {
	in.thaw()
	return nil
}

func (in *Instance) thaw() {
	in.answers.open()
	in.cells.Resume()
}

// FreezeWhile keeps the isolate's code from having any effect until wait returns. If that is with an error,
// it stays frozen.
func (in *Instance) FreezeWhile(_ context.Context, wait func() error) error {
	in.cells.Freeze()
	if wait() == nil {
		in.cells.Thaw()
	}
	return nil
}
