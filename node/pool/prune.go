package pool

import (
	"errors"
	"path/filepath"
)

// snapshotNames returns the names of the snapshots that the entries have or need. The caller holds mu.
func (r *refiller) snapshotNames() map[string]bool {
	names := map[string]bool{}
	for _, e := range r.entries {
		names[r.cfg.Host.SnapshotName(e.template.Spec)] = true
	}
	return names
}

// prune removes the other snapshots from the disk. It runs beside the preparing of templates, which
// never ends on a node that serves one after another.
func (r *refiller) prune(keep map[string]bool) {
	names, err := r.cfg.Host.SnapshotNames()
	for _, name := range names {
		if !keep[name] && r.beginRemoving(name) {
			err = errors.Join(err, r.cfg.Host.RemoveSnapshot(name))
		}
	}
	if err != nil {
		r.cfg.Logger.Error("removing old snapshots", "error", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pruning = false
	r.removing = ""
	r.wakeRefiller()
}

// beginRemoving keeps a snapshot from being prepared, unless it has been since the pruning began.
func (r *refiller) beginRemoving(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, busy := r.preparing[name]; busy {
		return false
	}
	for _, e := range r.entries {
		if e.snapshot != nil && filepath.Base(e.snapshot.Dir) == name {
			return false
		}
	}
	r.removing = name
	return true
}
