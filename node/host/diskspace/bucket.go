package diskspace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"skerry.dev/skerry/node/store/bucket"
)

// Guard returns b, which if it is a directory then leaves the SaveFloor of its disk free.
func Guard(b bucket.Bucket) bucket.Bucket {
	if b.Remote() {
		return b
	}
	return guarded{b}
}

type guarded struct{ bucket.Bucket }

// smallObject is more than a label or a marker takes. Those are needed to delete things too.
const smallObject = 16 << 10

func (g guarded) Put(ctx context.Context, name string, data []byte) error {
	d, err := Measure(g.String())
	switch {
	case errors.Is(err, fs.ErrNotExist): // the first Put makes it
	case err != nil:
		return err
	default:
		keep := d.SaveFloor()
		if len(data) <= smallObject {
			keep = d.Floor() / 2
		}
		if d.Free-keep < int64(len(data)) { // not ErrFull, since it may be another disk than the node's
			return fmt.Errorf("the store's disk is full, but for a reserve of %d MB; delete snapshots, or add space (%w)",
				keep>>20, syscall.ENOSPC)
		}
	}
	return g.Bucket.Put(ctx, name, data)
}
