package node

import (
	"context"
	"errors"

	"skerry.dev/skerry/node/archive"
	nodeparts "skerry.dev/skerry/node/parts"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/parts"
)

func (a *agent) storeParts(ctx context.Context, req *nodepb.StoreParts) (*nodepb.Reply, error) {
	keys, check := parts.Of(req.Needs...), nodeparts.Readable
	if len(keys) == 0 {
		keys = a.host.Parts()
	}
	if req.Rewrite {
		check = nodeparts.Rewrite
	}
	return archive.Bounded(ctx, func() (_ *nodepb.Reply, err error) {
		reply := done()
		reply.Parts, err = a.archive.Parts.Store(ctx, keys, check)
		return reply, err
	})
}

// installParts answers OUTCOME_STALE if the store's copy of one has to be written again.
func (a *agent) installParts(ctx context.Context, req *nodepb.Parts) (*nodepb.Reply, error) {
	return archive.Bounded(ctx, func() (*nodepb.Reply, error) {
		for _, part := range req.Parts {
			err := a.archive.Parts.Install(ctx, part)
			if errors.Is(err, nodeparts.ErrDamaged) {
				a.cfg.Logger.Error("refusing a part from the store", "error", err)
				return outcome(nodepb.Outcome_OUTCOME_STALE, "%.4000s", err), nil
			}
			if err != nil {
				return nil, err
			}
		}
		return done(), nil
	})
}
