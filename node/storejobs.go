package node

import (
	"context"
	"errors"
	"log/slog"

	"skerry.dev/skerry/node/archive"
	"skerry.dev/skerry/node/instance/kept"
	"skerry.dev/skerry/node/mounts"
	nodeparts "skerry.dev/skerry/node/parts"
	"skerry.dev/skerry/node/reply"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/parts"
)

// listPage keeps a listing within one message.
const listPage = 4096

// storeJobs are those in which a node acts on the region's store for its leader, which cannot
// read that itself.
type storeJobs struct {
	archive *archive.Archive
	kept    *kept.Set
	volumes *mounts.Homes
	logger  *slog.Logger
}

// do returns when ctx ends, even if the store hangs.
func (s storeJobs) do(ctx context.Context, job *nodepb.Job) (*nodepb.Reply, error) {
	return archive.Bounded(ctx, func() (_ *nodepb.Reply, err error) {
		result := reply.Done()
		switch kind := job.Kind.(type) {
		case *nodepb.Job_StoreParts:
			result.Parts, err = s.storeParts(ctx, kind.StoreParts)
		case *nodepb.Job_InstallParts:
			return s.installParts(ctx, kind.InstallParts)
		case *nodepb.Job_Volume:
			result.Volumes, err = s.volumes.Execute(ctx, kind.Volume)
		case *nodepb.Job_WriteLabels:
			err = s.archive.Store.Labels().Write(ctx, kind.WriteLabels.Labels)
		case *nodepb.Job_ListLabels:
			result.Stored, result.More, err = s.archive.Store.Labels().List(ctx, kind.ListLabels.After, listPage)
		case *nodepb.Job_ReadLabel:
			result.Label, err = s.archive.Store.Labels().Read(ctx, kind.ReadLabel)
		case *nodepb.Job_ListAfter:
			result.Stored, result.More, err = s.archive.Store.List(ctx, kind.ListAfter, listPage)
		case *nodepb.Job_Collect:
			result.More, err = s.collect(ctx, kind.Collect)
		default:
			err = errors.New("this node does not know the job; upgrade it")
		}
		return result, err
	})
}

// collect reports whether there is garbage that has to wait for a later run.
func (s storeJobs) collect(ctx context.Context, req *nodepb.Collect) (more bool, _ error) {
	if err := s.archive.Store.Discard(ctx, req.Discard); err != nil {
		return false, err
	}
	return s.archive.Store.Collect(ctx)
}

func (s storeJobs) storeParts(ctx context.Context, req *nodepb.StoreParts) ([]*nodepb.Part, error) {
	wanted := parts.Of(req.Needs...)
	if len(wanted) == 0 {
		wanted = s.kept.Parts()
	}
	check := nodeparts.Readable
	if req.Rewrite {
		check = nodeparts.Rewrite
	}
	return s.archive.Parts.Store(ctx, wanted, check)
}

// installParts answers OUTCOME_STALE if the store's copy of one has to be written again.
func (s storeJobs) installParts(ctx context.Context, req *nodepb.Parts) (*nodepb.Reply, error) {
	for _, part := range req.Parts {
		err := s.archive.Parts.Install(ctx, part)
		if errors.Is(err, nodeparts.ErrDamaged) {
			s.logger.Error("refusing a part from the store", "error", err)
			return reply.With(nodepb.Outcome_OUTCOME_STALE, "%.4000s", err), nil
		}
		if err != nil {
			return nil, err
		}
	}
	return reply.Done(), nil
}
