package mcptools

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	skerry "skerry.dev/skerry/sdk/go"
)

// ServeStdio serves one client until that leaves or ctx ends, and then kills the sandboxes that
// it has made. Until then they stay. create.Timeout is how long they outlive a crash.
func ServeStdio(ctx context.Context, url, key string, create skerry.CreateOptions) error {
	if err := checkIdle(create.Timeout); err != nil {
		return err
	}
	client := skerry.New(url, key, skerry.WithMaxReplyBytes(maxMessageBytes))
	defer client.Close()
	s := &session{client: client, label: digest(rand.Text()), create: create, defaults: newDefaults(), made: new(sync.Map)}

	serving, stop := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() { s.renew(serving) })
	transport := &mcp.StdioTransport{MaxLineLength: maxMessageBytes}
	server := newServer()
	server.AddReceivingMiddleware(describeIsolates)
	err := server.Run(withCaller(serving, &caller{session: s, left: serving}), transport)
	stop()
	renewing.Wait()
	if ctx.Err() != nil {
		err = nil
	}
	if endErr := s.end(ctx); endErr != nil {
		return errors.Join(err,
			fmt.Errorf("some sandboxes could not be killed, and will end by themselves within %s: %w", s.idle(), endErr))
	}
	return err
}

// renew keeps the session's sandboxes from expiring, until ctx ends.
func (s *session) renew(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(s.idle() / 5):
		}
		round, cancel := context.WithTimeout(ctx, s.idle()/2)
		_ = s.forEach(round, func(id string) error { // the next round may work
			_, err := s.client.Use(round, id, s.idle())
			return err
		})
		cancel()
	}
}
