package mcptools

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	skerry "skerry.dev/skerry/sdk/go"
)

// A client with a session cancels a call by a request of its own, which may reach another
// gateway. Gateways do not talk, so that one leaves a mark where the call will see it: an
// empty file in each of the session's sandboxes.
const (
	markPrefix  = "/dev/shm/.skerry-cancelled-"
	lookEvery   = time.Second
	markTimeout = 5 * time.Second
)

func markOf(s *session, sessionID string, call jsonrpc.ID) string {
	return markPrefix + digest(s.label, sessionID, call.Raw())
}

// calls are those in progress here, as their marks and what cancels them.
type calls struct{ byMark sync.Map }

func (c *calls) add(mark string, cancel context.CancelFunc) (remove func()) {
	c.byMark.Store(mark, cancel)
	return func() { c.byMark.Delete(mark) }
}

// cancel does what it can: a notification has no answer.
func (c *calls) cancel(ctx context.Context, s *session, sessionID string, notification *jsonrpc.Request) {
	var params mcp.CancelledParams
	if json.Unmarshal(notification.Params, &params) != nil {
		return
	}
	call, err := jsonrpc.MakeID(params.RequestID)
	if err != nil {
		return
	}
	mark := markOf(s, sessionID, call)
	if cancel, here := c.byMark.Load(mark); here {
		cancel.(context.CancelFunc)()
		return
	}
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), markTimeout)
	defer stop()
	_ = s.forEach(ctx, func(id string) error {
		sandbox, err := s.client.Get(ctx, id)
		if err != nil {
			return err
		}
		return sandbox.WriteFile(ctx, mark, nil)
	})
}

// watchMark calls cancel if the mark appears before ctx ends.
func watchMark(ctx context.Context, sandbox *skerry.Sandbox, mark string, cancel context.CancelFunc) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(lookEvery):
		}
		if _, err := sandbox.Stat(ctx, mark); err == nil {
			cancel()
		}
	}
}
