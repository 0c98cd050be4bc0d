package mcptools

import (
	"context"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

// A session kills only the sandboxes that it has made. Its label does not show which those are,
// since a fork inherits that, whoever asked for it. One process can remember them. Over HTTP, each
// gets an empty file instead, whose name has its ID and so means nothing in a copy.

func (s *session) ownerFile(sandboxID string) string {
	return "/dev/shm/.skerry-session-" + digest(s.label, sandboxID)
}

// remember notes that the session has made a sandbox.
func (s *session) remember(ctx context.Context, sandbox *skerry.Sandbox) {
	switch {
	case s.made != nil:
		s.made.Store(sandbox.SandboxID, sandbox.Sandbox)
	case !s.sessionless && sandbox.State == api.StateRunning:
		_ = sandbox.WriteFile(ctx, s.ownerFile(sandbox.SandboxID), nil) // without it, it ends once it is idle
	}
}

// isMarked reports whether a sandbox is known to have the session's file.
func (s *session) isMarked(ctx context.Context, sandbox *skerry.Sandbox) bool {
	_, err := sandbox.Stat(ctx, s.ownerFile(sandbox.SandboxID))
	return err == nil
}

// killIfOwned leaves one that it is not sure of to its timeout. That goes for one with a name too,
// since others may have found it by that.
func (s *session) killIfOwned(ctx context.Context, id string) error {
	sandbox, err := s.client.Get(ctx, id)
	if err != nil {
		return err
	}
	if sandbox.Metadata[api.MetadataName] != "" {
		return nil
	}
	if s.made == nil {
		if !s.isMarked(ctx, sandbox) {
			return nil
		}
	}
	return s.client.Kill(ctx, id)
}
