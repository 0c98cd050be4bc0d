package scheduler

import (
	"context"
	"net/http"
	"sync"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/backuppb"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/consensus/backup"
	"skerry.dev/skerry/region/membership/identity"
)

// backups implements backuppb.BackupHandler, for the region and for the federation.
type backups struct {
	*scheduler
	// amending is held while the record is restored or settled.
	amending sync.Mutex
}

// serveBackups is for gateways alone. No scheduler may read another region's record, or
// the authority's key.
func (s *scheduler) serveBackups(routes *http.ServeMux) {
	path, handler := backuppb.NewBackupHandler(&backups{scheduler: s}, connect.WithReadMaxBytes(backup.MaxPartBytes+maxRequestBytes))
	routes.Handle(path, identity.Allow(s.fault.Guard(handler), identity.Gateway))
}

func (b *backups) Save(_ context.Context, req *backuppb.SaveRequest, stream *connect.ServerStream[backuppb.Frame]) error {
	if req.Federation {
		return b.voter.Save(req.AdminKey, stream.Send)
	}
	if _, err := b.leading(); err != nil {
		return err
	}
	if err := b.log.Prove(); err != nil {
		return rpcError(err)
	}
	part := &backuppb.Part{Region: b.cfg.Credentials.Region, Source: b.cfg.Credentials.Name, Counts: b.record.Counts()}
	snapshot, err := b.record.Snapshot()
	if err != nil {
		return err
	}
	return backup.Send(part, snapshot, stream.Send)
}

func (b *backups) RestoreFederation(_ context.Context, req *backuppb.RestoreRequest) (*backuppb.RestoreResponse, error) {
	return b.voter.Restore(req)
}

func (b *backups) GetTitles(context.Context, *backuppb.GetOwnershipsRequest) (*backuppb.Ownerships, error) {
	return b.voter.AllOwnerships()
}

func (b *backups) Reissue(_ context.Context, req *directorypb.Reissue) (*backuppb.Ownerships, error) {
	return b.voter.Reissue(req)
}
