package starter

import (
	"context"

	"skerry.dev/skerry/node/isolate"
	"skerry.dev/skerry/node/sandboxes"
	"skerry.dev/skerry/proto/nodepb"
)

// startIsolate takes no turn among the restores, since it only links files.
func (s *Starter) startIsolate(ctx context.Context, req sandboxes.StartRequest) (sandboxes.Isolate, error) {
	place := req.Place
	if place.From == nil {
		return s.Isolates.New(place)
	}
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	snapshot, err := s.Archive.Get(ctx, &nodepb.StoredRef{Tenant: place.Tenant, Id: place.From.Id})
	if err != nil {
		return nil, err
	}
	defer snapshot.Release()
	if err := inheritEnv(place, snapshot); err != nil {
		return nil, err
	}
	in, err := s.Isolates.Restore(place, snapshot.Snapshot)
	if err != nil {
		s.distrust(ctx, place.From)
		return nil, err
	}
	continueLog(in, req, snapshot)
	return in, nil
}

// IsolateSurvivor is Survivor, for an isolate.
func IsolateSurvivor(found isolate.Survivor) sandboxes.Survivor {
	survivor := sandboxes.Survivor{Claim: found.Claim, Cause: found.Cause, EgressConfig: found.EgressConfig}
	if found.Instance != nil {
		survivor.Instance = found.Instance
	}
	return survivor
}
