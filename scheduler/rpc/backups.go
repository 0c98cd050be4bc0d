package rpc

import (
	"context"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/backuppb"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/consensus/backup"
	"skerry.dev/skerry/region/consensus/federation"
	"skerry.dev/skerry/scheduler/leader"
	"skerry.dev/skerry/scheduler/term"
)

// backups implements backuppb.BackupHandler, for the region and for the federation.
type backups struct {
	name  string // the scheduler's
	terms *leader.Terms
	voter *federation.Voter
	// amending is held while the record is restored, or its quarantine is ended. Both outlast a term.
	amending term.Lock
}

func (b *backups) Save(
	_ context.Context, req *backuppb.SaveRequest, stream *connect.ServerStream[backuppb.Frame],
) error {
	if req.Federation {
		return b.voter.Save(req.AdminKey, stream.Send)
	}
	return withReason(b.saveRegion(stream.Send))
}

func (b *backups) saveRegion(send func(*backuppb.Frame) error) error {
	l, err := b.terms.Current()
	if err != nil {
		return err
	}
	if err := l.Term.Log.Prove(); err != nil {
		return err
	}
	counts := l.Term.Record.Counts()
	part := &backuppb.Part{Region: l.Term.Region, Source: b.name, Counts: map[string]uint64{
		"sandboxes": uint64(counts.Sandboxes),
		"snapshots": uint64(counts.Snapshots),
		"replicas":  uint64(counts.Replicas),
		"volumes":   uint64(counts.Volumes),
	}}
	snapshot, err := l.Term.Record.Snapshot()
	if err != nil {
		return err
	}
	return backup.Send(part, snapshot, send)
}

func (b *backups) RestoreRegion(ctx context.Context, req *backuppb.RestoreRequest) (*backuppb.RestoreResponse, error) {
	unlock, err := b.amending.Lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	l, err := b.terms.Verified()
	if err != nil {
		return nil, err
	}
	return l.Quarantine.Restore(ctx, req)
}

func (b *backups) Review(ctx context.Context, req *backuppb.ReviewRequest) (*backuppb.ReviewResponse, error) {
	l, err := b.terms.Verified()
	if err != nil {
		return nil, err
	}
	return l.Quarantine.Review(ctx, req)
}

func (b *backups) Settle(ctx context.Context, req *backuppb.SettleRequest) (*backuppb.SettleResponse, error) {
	unlock, err := b.amending.Lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	l, err := b.terms.Verified()
	if err != nil {
		return nil, err
	}
	return l.Quarantine.Finish(ctx, req)
}

func (b *backups) RestoreFederation(
	_ context.Context, req *backuppb.RestoreRequest,
) (*backuppb.RestoreResponse, error) {
	return b.voter.Restore(req)
}

func (b *backups) GetTitles(context.Context, *backuppb.GetOwnershipsRequest) (*backuppb.Ownerships, error) {
	return b.voter.AllOwnerships()
}

func (b *backups) Reissue(_ context.Context, req *directorypb.Reissue) (*backuppb.Ownerships, error) {
	return b.voter.Reissue(req)
}
