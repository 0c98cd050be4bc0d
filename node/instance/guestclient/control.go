package guestclient

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/guestpb"
)

// The calls in this file are repeated until the daemon answers, ctx ends or the machine does.

// retry makes a call, again until the daemon is there to answer it.
func (c *Client) retry(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		select {
		case <-c.machine.Done():
			cancel(fmt.Errorf("%w: %s", machine.ErrGone, c.machine.Console()))
		case <-ctx.Done():
		}
	}()
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		err := call(ctx)
		if err == nil || connect.IsWireError(err) {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("the guest daemon did not answer: %w (%w)", context.Cause(ctx), err)
		case <-time.After(pause):
		}
	}
}

// Ping returns nil once the daemon has answered.
func (c *Client) Ping(ctx context.Context) error { return c.retry(ctx, c.pingOnce) }

func (c *Client) pingOnce(ctx context.Context) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, URL+"/health", nil)
	if err != nil {
		return err
	}
	resp, err := c.Transport().RoundTrip(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

// Refresh sets the guest's clock, and does what else req asks.
func (c *Client) Refresh(ctx context.Context, req *guestpb.RefreshRequest) error {
	return c.retry(ctx, func(ctx context.Context) error {
		// A copy is slow to answer at first, and its clock would be behind by that much.
		if c.ownClock {
			if err := c.pingOnce(ctx); err != nil {
				return err
			}
			req.Now = timestamppb.Now()
		}
		_, err := c.Control().Refresh(ctx, req)
		return err
	})
}

// Individualise is Refresh, and also gives the guest randomness of its own, and has it set up its
// interface for its new link.
func (c *Client) Individualise(ctx context.Context, req *guestpb.RefreshRequest) error {
	req.Seed = make([]byte, 32)
	rand.Read(req.Seed)
	if address := c.machine.Address(); address.IsValid() {
		req.Address = address.String()
	}
	return c.Refresh(ctx, req)
}

// Prepare makes a guest that has just booted ready to be a template.
func (c *Client) Prepare(ctx context.Context, req *guestpb.PrepareRequest) error {
	return c.retry(ctx, func(ctx context.Context) error {
		_, err := c.Control().Prepare(ctx, req)
		return err
	})
}

// Mark has the guest remember this moment, for later diffs.
func (c *Client) Mark(ctx context.Context, req *guestpb.MarkRequest) error {
	return c.retry(ctx, func(ctx context.Context) error {
		_, err := c.Control().Mark(ctx, req)
		return err
	})
}

// FreezeDisk has the guest write out its files, and change none until the next Refresh.
func (c *Client) FreezeDisk(ctx context.Context) error {
	return c.retry(ctx, func(ctx context.Context) error {
		_, err := c.Control().HoldDisk(ctx, &guestpb.HoldDiskRequest{})
		return err
	})
}
