package lifecycle

import (
	"context"
	"time"

	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/egress"
	"skerry.dev/skerry/scheduler/leases"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

// An Editor changes a sandbox's settings.
type Editor struct {
	term         *term.Term
	lease        *leases.Region
	egress       *egress.Applier
	durability   Durability
	maxRetention time.Duration
}

// extension returns the entry that extends a timeout, and never shortens one.
func extension(id string, timeoutMs int64) *statepb.Entry {
	set := &statepb.SetEnd{Id: id, EndUnixMs: time.Now().UnixMilli() + timeoutMs, OnlyExtend: true}
	return &statepb.Entry{Kind: &statepb.Entry_SetEnd{SetEnd: set}}
}

// SetTimeout counts from now.
func (e *Editor) SetTimeout(ctx context.Context, req *schedulerpb.SetTimeoutRequest) (*state.Sandbox, error) {
	end := time.Now().UnixMilli() + req.TimeoutMs
	set := &statepb.SetEnd{Id: req.Ref.GetId(), EndUnixMs: end, OnlyExtend: req.OnlyExtend}
	s, err := e.commit(req.Ref, &statepb.Entry{Kind: &statepb.Entry_SetEnd{SetEnd: set}})
	if err != nil {
		return nil, err
	}
	return e.durability.Acknowledge(ctx, s)
}

// SetRetention says how long the sandbox is kept while it is paused.
func (e *Editor) SetRetention(ctx context.Context, req *schedulerpb.SetRetentionRequest) (*state.Sandbox, error) {
	set := &statepb.SetRetention{
		Id:             req.Ref.GetId(),
		RetentionMs:    req.RetentionMs,
		MaxRetentionMs: e.maxRetention.Milliseconds(),
	}
	s, err := e.commit(req.Ref, &statepb.Entry{Kind: &statepb.Entry_SetRetention{SetRetention: set}})
	if err != nil {
		return nil, err
	}
	return e.durability.Acknowledge(ctx, s)
}

// SetEgress returns once the sandbox's node enforces the policy.
func (e *Editor) SetEgress(ctx context.Context, req *schedulerpb.SetEgressRequest) (*state.Sandbox, error) {
	e.term.AwaitDirectory(ctx, req.DirectoryVersion)
	set := &statepb.SetEgress{Id: req.Ref.GetId(), Egress: req.Egress}
	s, err := e.commit(req.Ref, &statepb.Entry{Kind: &statepb.Entry_SetEgress{SetEgress: set}})
	if err != nil {
		return nil, err
	}
	if err := e.egress.Apply(ctx, s.Id); err != nil {
		return nil, err
	}
	return e.durability.Acknowledge(ctx, s)
}

// commit makes a change, if the sandbox is the tenant's and takes calls.
func (e *Editor) commit(ref *schedulerpb.Ref, change *statepb.Entry) (*state.Sandbox, error) {
	if _, err := e.lease.FindAvailable(ref); err != nil {
		return nil, err
	}
	return e.term.Update(change)
}

// TakeRewind gives a sandbox's rewind to the first caller alone, who has to tell a client.
func (e *Editor) TakeRewind(req *schedulerpb.TakeRewindRequest) (*schedulerpb.TakeRewindResponse, error) {
	before, err := e.term.Update(&statepb.Entry{Kind: &statepb.Entry_TakeRewind{TakeRewind: req}})
	if err != nil {
		return nil, err
	}
	return &schedulerpb.TakeRewindResponse{Rewind: before.Rewind}, nil
}
