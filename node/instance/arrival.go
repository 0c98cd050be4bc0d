package instance

import (
	"path/filepath"

	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/nodepb"
)

// LoadsOnDemand reports whether a snapshot can be restored before its layers are complete.
func (h *Host) LoadsOnDemand(s *nodepb.Snapshot) bool {
	runtime, err := h.runtimeFor(&Snapshot{Snapshot: s})
	return err == nil && !s.GetDiskOnly() && runtime.Info().LoadsOnDemand
}

// LayersDir is where a runtime that loads on demand links the layers that the instance uses.
func (in *Instance) LayersDir() string { return filepath.Join(in.dir(), machine.LayersDir) }
