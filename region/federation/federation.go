// Package federation is the Raft group, spread over regions, that holds the
// directory: tenants, keys, secrets, regions and templates. Its voters run
// inside schedulers. Package directory is its client.
package federation

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/directory"
	"skerry.dev/skerry/region/identity"
	"skerry.dev/skerry/region/replog"
)

const (
	// Timeout is the group's election timeout. Its voters are oceans apart.
	Timeout = time.Second

	// DefaultPoolSize is that of the stock templates, until an operator changes it.
	DefaultPoolSize = 4
)

var errNotLeader = connect.NewError(connect.CodeUnavailable, errors.New("this voter does not lead the federation"))

// A Voter is one member of the group. It implements directorypb.FederationHandler.
type Voter struct {
	log     *replog.Log
	state   *state
	serving atomic.Bool
}

// Open starts a voter.
func Open(cfg replog.Config) (*Voter, error) {
	v := &Voter{state: newState()}
	var err error
	v.log, err = replog.Open(cfg, v.state)
	return v, err
}

// Run serves whenever this voter leads, until ctx ends.
func (v *Voter) Run(ctx context.Context) {
	v.log.Lead(ctx, func(ctx context.Context, _ uint64) {
		if current, _ := v.state.get(); len(current.Templates) == 0 {
			if _, err := v.log.Apply(seed()); err != nil {
				return // the next leader does it
			}
		}
		v.serving.Store(true)
		<-ctx.Done()
		v.serving.Store(false)
	})
}

// Close stops the voter.
func (v *Voter) Close() error { return v.log.Close() }

func seed() *directorypb.Change {
	templates := map[string]*directorypb.Template{}
	for _, id := range []string{api.TemplateBase, api.TemplateInterpreter} {
		templates[id] = &directorypb.Template{Id: id, PoolSize: DefaultPoolSize, Shape: &directorypb.Shape{
			Cpus: 2, MemoryMb: 2048, DiskMb: 8192, PreloadInterpreter: id == api.TemplateInterpreter,
		}}
	}
	return &directorypb.Change{
		Format: directorypb.Format,
		Kind:   &directorypb.Change_Seed{Seed: &directorypb.Directory{Templates: templates}},
	}
}

// Watch implements directorypb.FederationHandler.
func (v *Voter) Watch(ctx context.Context, req *directorypb.WatchRequest) (*directorypb.WatchResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, directory.WatchWait)
	defer cancel()
	for v.serving.Load() {
		current, changed := v.state.get()
		if current.Version > req.Version {
			return &directorypb.WatchResponse{Directory: current}, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return &directorypb.WatchResponse{}, nil
		}
	}
	return nil, errNotLeader
}

// Apply implements directorypb.FederationHandler.
func (v *Voter) Apply(ctx context.Context, change *directorypb.Change) (*directorypb.Directory, error) {
	if !mayApply(identity.Caller(ctx), change) {
		return nil, connect.NewError(connect.CodePermissionDenied, errors.New("this role may not make that change"))
	}
	if err := change.Validate(); err != nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	if !v.serving.Load() {
		return nil, errNotLeader
	}
	change.Format = directorypb.Format
	result, err := v.log.Apply(change)
	if errors.Is(err, replog.ErrNotLeader) {
		return nil, errNotLeader
	} else if err != nil {
		return nil, err
	}
	return result.(*directorypb.Directory), nil
}

// mayApply lets gateways act for operators, and schedulers describe their own region.
func mayApply(caller identity.ID, change *directorypb.Change) bool {
	if region := change.GetPutRegion(); region != nil {
		return caller.Role == identity.Scheduler && caller.Region == region.Name
	}
	return caller.Role == identity.Gateway
}
