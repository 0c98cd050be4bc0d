package node

import (
	"context"

	"skerry.dev/skerry/node/arrival"
	"skerry.dev/skerry/node/cache"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/proto/nodepb"
)

const layerLost = "its memory and files could not be read from the store: "

// getStored returns the snapshot that a sandbox starts from, whose large layers may still be on their way.
func (a *agent) getStored(ctx context.Context, s *sandbox) (*cache.Held, error) {
	ref := &nodepb.StoredRef{Tenant: s.place.Tenant, Id: s.place.From.Id}
	// A rollback must not give up a running copy for a snapshot that may prove to be damaged.
	// A reboot reads all of the disk at once.
	if s.place.ReplacesEpoch != 0 || s.place.Reboot {
		return a.archive.Get(ctx, ref)
	}
	held, fills, err := a.archive.GetOnDemand(ctx, ref)
	a.dependOn(s, fills)
	return held, err
}

// followLayers is for a sandbox that an earlier agent left.
func (a *agent) followLayers(s *sandbox, in *instance.Instance) {
	fills, err := a.archive.FillsIn(in.LayersDir())
	if err != nil {
		a.fail(s, layerLost+err.Error())
	}
	a.dependOn(s, fills)
}

// dependOn ends a sandbox if one of its layers never arrives. It would wait for ever.
func (a *agent) dependOn(s *sandbox, fills []*arrival.Fill) {
	for _, fill := range fills {
		go func() {
			if err := fill.Wait(s.ctx); err != nil && s.ctx.Err() == nil {
				a.fail(s, layerLost+err.Error())
			}
		}()
	}
}
