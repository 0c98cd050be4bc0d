package federation

import (
	"context"
	"errors"
	"maps"
	"sync"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/region/membership/identity"
)

// A name record says which sandbox was last given a name. It changes only by compare-and-swap, so
// of several creates that have seen the same record, one wins. Package gateway/names has the protocol.
//
// Like ownership records, these are kept beside the directory.

const (
	maxNames = 2_000_000
	// maxListedNames bounds an answer to ListNames, and so the log entry that follows.
	maxListedNames = 50_000
)

// A nameTable has the records, as in directorypb.NameRecords. It is safe for concurrent use.
type nameTable struct {
	mu  sync.Mutex
	ids map[string]string
}

// all returns a copy, for a snapshot.
func (t *nameTable) all() map[string]string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.ids)
}

func (t *nameTable) replace(records map[string]string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ids = clone(records)
}

// set applies a log entry. It returns the ID that the record has afterwards, or an error.
func (t *nameTable) set(change *directorypb.NameChange) any {
	t.mu.Lock()
	defer t.mu.Unlock()
	holder, exists := t.ids[change.Key]
	// If there is no record, then the one that the caller saw has been dropped.
	if exists && holder != change.Ended {
		return holder
	}
	if !exists && len(t.ids) >= maxNames {
		return refuse("the deployment has its limit of %d named sandboxes; kill some", maxNames)
	}
	t.ids[change.Key] = change.Id
	return change.Id
}

// drop applies a log entry.
func (t *nameTable) drop(ended *directorypb.NameRecords) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, id := range ended.Ids {
		if t.ids[key] == id {
			delete(t.ids, key)
		}
	}
}

func (t *nameTable) holderOf(key string) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.ids[key]
}

// bornIn starts at a random place, as a range over a map does.
func (t *nameTable) bornIn(region string) map[string]string {
	t.mu.Lock()
	defer t.mu.Unlock()
	found := map[string]string{}
	for key, id := range t.ids {
		if isBornIn(region, id) {
			found[key] = id
		}
		if len(found) == maxListedNames {
			break
		}
	}
	return found
}

func isBornIn(region, id string) bool {
	born, _ := ids.BirthRegion(id)
	return born == region
}

// admitToNames lets only gateways read and set names.
func (v *Voter) admitToNames(ctx context.Context) error {
	switch {
	case identity.Caller(ctx).Role != identity.Gateway:
		return connect.NewError(connect.CodePermissionDenied, errors.New("only gateways may ask this"))
	case !v.Leads():
		return errNotLeader
	case v.state.isQuarantined() || v.behind.Load() != nil:
		return errQuarantined
	}
	return nil
}

// FindName implements directorypb.FederationHandler.
func (v *Voter) FindName(
	ctx context.Context, req *directorypb.FindNameRequest,
) (*directorypb.FindNameResponse, error) {
	if err := v.admitToNames(ctx); err != nil {
		return nil, err
	}
	if v.log.Verify() != nil {
		return nil, errNotLeader
	}
	reply := &directorypb.FindNameResponse{Id: v.state.names.holderOf(req.Key)}
	isFree := func() bool { return reply.Id == "" || reply.Id == req.Ended }
	if req.Creator == "" || !isFree() {
		return reply, nil
	}
	hasTurn := v.turns.take(ctx, req.Key, req.Creator)
	reply.Id = v.state.names.holderOf(req.Key) // the turn before may have ended with a sandbox
	if !isFree() {
		v.turns.end(req.Key, req.Creator)
	}
	reply.Wait = isFree() && !hasTurn
	return reply, nil
}

// SetName implements directorypb.FederationHandler.
func (v *Voter) SetName(ctx context.Context, req *directorypb.SetNameRequest) (*directorypb.FindNameResponse, error) {
	if err := v.admitToNames(ctx); err != nil {
		return nil, err
	}
	change := req.GetChange()
	defer v.turns.end(change.GetKey(), req.Creator)
	if change.GetId() == "" {
		return &directorypb.FindNameResponse{Id: v.state.names.holderOf(change.GetKey())}, nil
	}
	holder, err := commit[string](v, &directorypb.Change{Kind: &directorypb.Change_SetName{SetName: change}})
	return &directorypb.FindNameResponse{Id: holder}, err
}

// ListNames implements directorypb.FederationHandler.
func (v *Voter) ListNames(ctx context.Context, _ *directorypb.ListNamesRequest) (*directorypb.NameRecords, error) {
	region, err := v.callingRegion(ctx)
	if err != nil {
		return nil, err
	}
	if !v.Leads() {
		return nil, errNotLeader
	}
	return &directorypb.NameRecords{Ids: v.state.names.bornIn(region)}, nil
}

// DropNames implements directorypb.FederationHandler.
func (v *Voter) DropNames(ctx context.Context, ended *directorypb.NameRecords) (*directorypb.DropNamesResponse, error) {
	region, err := v.callingRegion(ctx)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(ended.Ids, func(_, id string) bool { return !isBornIn(region, id) })
	_, err = v.commitDirectory(&directorypb.Change{Kind: &directorypb.Change_DropNames{DropNames: ended}})
	return &directorypb.DropNamesResponse{}, err
}
