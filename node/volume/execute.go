package volume

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/volumepb"
)

// copiesPage keeps a listing of the store within one message.
const copiesPage = 1024

// Execute carries out an order of the region's leader.
func (h *Home) Execute(ctx context.Context, order *volumepb.Order) (report *volumepb.Report, err error) {
	report = &volumepb.Report{}
	switch {
	case order.Assignment != nil:
		report = h.assign(order.Assignment)
	case order.ListAfter != nil:
		report.Copies, err = h.target.store.Volumes().List(ctx, *order.ListAfter, copiesPage)
	case !ids.IsSandbox(order.VolumeId):
		err = fmt.Errorf("%.80q is not the ID of a volume", order.VolumeId)
	case order.EraseCopyOfTenant != "":
		err = h.target.store.Volumes().Erase(ctx, &volumepb.Volume{Id: order.VolumeId, Tenant: order.EraseCopyOfTenant})
	case order.Erase:
		err = h.erase(ctx, order.VolumeId)
	default:
		err = h.make(order.VolumeId, order.LimitBytes)
	}
	return report, err
}

func (h *Home) make(id string, limit int64) error {
	h.dirMu.Lock()
	defer h.dirMu.Unlock()
	h.erased.Remove(id) // the leader undoes a create that was cut short, and may then be asked again
	dir := h.path(id)
	if _, err := readHeader(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.MkdirAll(filepath.Join(dir, dataDir), 0o700); err != nil {
		return err
	}
	if err := initTree(filepath.Join(dir, treeFile)); err != nil {
		return err
	}
	if err := writeHeader(dir, &volumepb.Header{LimitBytes: limit}); err != nil {
		return err
	}
	if err := errors.Join(stored.Sync(h.dir), stored.Sync(filepath.Dir(h.dir))); err != nil {
		return err
	}
	return h.load(id)
}

// erase removes all that the node has of a volume. The node writes no more of it to the store.
func (h *Home) erase(ctx context.Context, id string) error {
	h.mu.Lock()
	h.erased.Add(id, true)
	a := h.arrivals[id]
	h.mu.Unlock()
	if a != nil {
		a.cancel()
		if err := awaitDone(ctx, a.done); err != nil {
			return err
		}
	}
	if v := h.volume(id); v != nil {
		v.close(errGone)
		v.cancel()
		if err := awaitDone(ctx, v.done); err != nil {
			return err
		}
	}

	h.dirMu.Lock()
	h.mu.Lock()
	delete(h.volumes, id)
	delete(h.unreadable, id)
	dirs := []string{h.path(id)}
	for dir, left := range h.leftovers {
		if left.VolumeId == id {
			dirs = append(dirs, dir)
		}
	}
	h.mu.Unlock()
	var scratchDirs []string
	var err error
	for _, dir := range dirs {
		scratch, failure := h.renameToScratch(dir)
		scratchDirs = append(scratchDirs, scratch)
		err = errors.Join(err, failure)
	}
	h.dirMu.Unlock()
	for _, dir := range scratchDirs {
		err = errors.Join(err, os.RemoveAll(dir))
	}
	return err
}

// renameToScratch moves a directory away, so that half of a volume is never served. It returns the new
// name, for the caller to remove once it has unlocked dirMu.
func (h *Home) renameToScratch(dir string) (string, error) {
	id, _, _ := strings.Cut(filepath.Base(dir), leftoverInfix)
	scratch := h.path(id + scratchInfix + ids.Random())
	if err := h.rename(dir, scratch); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return scratch, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.leftovers, dir)
	return scratch, nil
}
