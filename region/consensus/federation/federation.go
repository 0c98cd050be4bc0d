// Package federation is the Raft group that spans regions. It keeps the directory: tenants, keys,
// secrets, regions and templates. It also grants regions their leases (leases.go), and records
// which region owns each durable or moved sandbox (ownership.go), and which sandbox has each name
// (names.go).
//
// Its voters run inside schedulers. Package directory is its client.
package federation

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/membership/directory"
	"skerry.dev/skerry/region/membership/identity"
)

const (
	// Timeout is the group's election timeout. Its voters are oceans apart.
	Timeout = time.Second

	// DefaultPoolSize is the pool size of the stock templates, until an operator changes it.
	DefaultPoolSize = 4
)

var errNotLeader = connect.NewError(connect.CodeUnavailable, errors.New("this voter does not lead the federation"))

// A Voter is one member of the group, or a scheduler that is ready to be added to it. Other
// processes call it through Handler.
type Voter struct {
	log     *raftlog.Log
	state   *state
	logger  *slog.Logger
	name    string
	grantor atomic.Pointer[grantor] // nil unless this voter leads
	// behind is set from when a cache has shown the log to be an old copy, until a CatchUp.
	behind atomic.Pointer[lag]
	turns  turns
}

// Open starts a voter.
func Open(cfg raftlog.Config) (*Voter, error) {
	v := &Voter{state: newState(), logger: cfg.Logger, name: cfg.Name}
	cfg.Size = func() int { return v.state.ownTemplates().Usage().Templates }
	var err error
	v.log, err = raftlog.Open(cfg, v.state)
	return v, err
}

// Run serves whenever this voter leads, until ctx ends. If founding is not nil and the
// federation has no registry, it becomes that.
func (v *Voter) Run(ctx context.Context, founding *joinpb.Registry) {
	var saving sync.WaitGroup
	defer saving.Wait()
	saving.Go(func() { v.saveMembers(ctx) })
	v.log.Lead(ctx, func(ctx context.Context, _ uint64) { v.lead(ctx, founding) })
}

// lead does the leader's work for one term.
func (v *Voter) lead(ctx context.Context, founding *joinpb.Registry) {
	if founding != nil && !v.HasRegistry() {
		found := &directorypb.Change{Format: directorypb.Format, Kind: &directorypb.Change_Found{Found: founding}}
		if _, err := v.log.Apply(found); err != nil {
			return // its next term does it
		}
	}
	if len(v.state.directory().Templates) == 0 {
		if _, err := v.log.Apply(seed()); err != nil {
			return // the next leader does it
		}
	}
	var tasks sync.WaitGroup
	defer tasks.Wait()
	reconciler := voterReconciler{log: v.log, state: v.state, logger: v.logger}
	tasks.Go(func() { reconciler.run(ctx) })
	tasks.Go(func() { v.quarantineIfBehind(ctx) })

	g := &grantor{
		directory: v.state.directory,
		commit:    v.commitDirectory,
		logger:    v.logger,
		regions:   map[string]*regionLease{},
	}
	v.grantor.Store(g)
	g.run(ctx)
	v.grantor.Store(nil)
}

// sleep waits for d, and returns false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// HasRegistry reports whether members can join with tokens, as far as this voter knows.
func (v *Voter) HasRegistry() bool { return v.state.getRegistry() != nil }

// IsVoter reports whether this scheduler is in the group now, as far as it knows.
func (v *Voter) IsVoter() bool {
	return slices.ContainsFunc(v.log.Peers(), func(p raftlog.Peer) bool { return p.Name == v.name })
}

// Close stops the voter.
func (v *Voter) Close() error { return v.log.Close() }

func seed() *directorypb.Change {
	templates := map[string]*directorypb.Template{}
	for _, id := range []string{api.TemplateBase, api.TemplateInterpreter} {
		templates[id] = &directorypb.Template{Id: id, PoolSize: DefaultPoolSize, Spec: &directorypb.MachineSpec{
			Cpus: directorypb.DefaultCPUs, MemoryMb: directorypb.DefaultMemoryMB, DiskMb: directorypb.DefaultDiskMB,
			PreloadInterpreter: id == api.TemplateInterpreter,
		}}
	}
	return &directorypb.Change{
		Format: directorypb.Format,
		Kind:   &directorypb.Change_Seed{Seed: &directorypb.Directory{Templates: templates}},
	}
}

// awaitNews returns once the directory is newer than a cache's version, or else after a short wait.
// isBehind asks the caller to offer its copy in a CatchUp.
func (v *Voter) awaitNews(ctx context.Context, version uint64) (isBehind bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, directory.WatchWait)
	defer cancel()
	for v.Leads() {
		current, changed := v.state.get()
		if version > current.Version {
			caller := identity.Caller(ctx)
			// Only a gateway has all of the directory to offer.
			if v.noticeBehind(caller, version) && caller.Role == identity.Gateway {
				return true, nil
			}
		}
		if current.Version > version {
			return false, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false, nil
		}
	}
	return false, errNotLeader
}

// apply commits a change that another process has asked for.
func (v *Voter) apply(ctx context.Context, change *directorypb.Change) error {
	if !v.mayApply(identity.Caller(ctx), change) {
		return connect.NewError(connect.CodePermissionDenied, errors.New("this role may not make that change"))
	}
	if err := change.Validate(); err != nil {
		return connect.NewError(connect.CodeInvalidArgument, err)
	}
	if catchUp := change.GetCatchUp(); catchUp != nil {
		return v.catchUp(catchUp.Later)
	}
	if err := completeKeys(change); err != nil {
		return connect.NewError(connect.CodeInvalidArgument, err)
	}
	_, err := v.commitDirectory(change)
	return err
}

// commitDirectory is commit, for the changes whose result is the new directory.
func (v *Voter) commitDirectory(change *directorypb.Change) (*directorypb.Directory, error) {
	return commit[*directorypb.Directory](v, change)
}

// commit puts a change in the log, and returns what the state machine has made of it.
func commit[Result any](v *Voter, change *directorypb.Change) (none Result, _ error) {
	if !v.Leads() {
		return none, errNotLeader
	}
	// Any other change could raise the old directory's version past the caches', which would then
	// take it for the newer one.
	if v.behind.Load() != nil && change.GetCatchUp() == nil {
		return none, errQuarantined
	}
	change.Format = directorypb.Format
	if err := packTemplates(change); err != nil {
		return none, err
	}
	result, err := v.log.Apply(change)
	if errors.Is(err, raftlog.ErrNotLeader) {
		return none, errNotLeader
	}
	if err != nil {
		return none, err
	}
	return result.(Result), nil
}

// mayApply lets gateways act for operators, and schedulers for their own region.
func (v *Voter) mayApply(caller identity.ID, change *directorypb.Change) bool {
	switch kind := change.GetKind().(type) {
	case *directorypb.Change_PutRegion:
		return caller.Role == identity.Scheduler && caller.Region == kind.PutRegion.GetName()
	case *directorypb.Change_AddScheduler:
		added := kind.AddScheduler
		return caller == identity.ID{
			Role: identity.Scheduler, Region: added.GetRegion(), Name: added.GetScheduler().GetName(),
		}
	case *directorypb.Change_Settle:
		return caller.Role == identity.Scheduler && caller.Region == kind.Settle.GetRegion()
	case *directorypb.Change_Vacate:
		return caller.Role == identity.Scheduler && caller.Region == kind.Vacate.GetName()
	case *directorypb.Change_ForceTakeover:
		return caller.Role == identity.Scheduler && caller.Region == kind.ForceTakeover.GetBy()
	case *directorypb.Change_Barrier, *directorypb.Change_OfferKeys:
		return caller.Role == identity.Scheduler
	case *directorypb.Change_Template:
		t := v.state.ownTemplates().Get(kind.Template.GetTenant(), kind.Template.GetName())
		return caller.Role == identity.Gateway || regionMayChange(caller.Region, t, kind.Template)
	default:
		return caller.Role == identity.Gateway
	}
}

// callingRegion returns the region of the calling scheduler. It refuses other roles, and refuses
// everybody while the federation is quarantined.
func (v *Voter) callingRegion(ctx context.Context) (string, error) {
	if v.state.isQuarantined() || v.behind.Load() != nil {
		return "", errQuarantined
	}
	if caller := identity.Caller(ctx); caller.Role == identity.Scheduler {
		return caller.Region, nil
	}
	return "", connect.NewError(connect.CodePermissionDenied, errors.New("only schedulers may ask this"))
}
