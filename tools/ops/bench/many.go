package bench

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"

	"golang.org/x/sync/errgroup"

	skerry "skerry.dev/skerry/sdk/go"
)

// createAll fills a slice, and fails unless all are in one region.
func (r *run) createAll(ctx context.Context, into []*skerry.Sandbox, atOnce int, opts skerry.CreateOptions) error {
	var creates errgroup.Group
	creates.SetLimit(atOnce)
	var first sync.Once
	var region string
	opts.Timeout = stateTimeout
	for i := range into {
		creates.Go(func() (err error) {
			into[i], err = r.Client.Create(ctx, opts)
			if err != nil {
				return err
			}
			first.Do(func() { region = into[i].Region })
			if into[i].Region != region {
				return fmt.Errorf("sandboxes went to both %s and %s", region, into[i].Region)
			}
			return nil
		})
	}
	return creates.Wait()
}

// inEach calls fn for every sandbox, a few at a time.
func inEach(sandboxes []*skerry.Sandbox, fn func(*skerry.Sandbox) error) error {
	var calls errgroup.Group
	calls.SetLimit(runtime.NumCPU())
	for _, sandbox := range sandboxes {
		calls.Go(func() error { return fn(sandbox) })
	}
	return calls.Wait()
}

func killAll(ctx context.Context, sandboxes []*skerry.Sandbox) (err error) {
	for _, sandbox := range sandboxes {
		if sandbox != nil {
			err = errors.Join(err, sandbox.Kill(context.WithoutCancel(ctx)))
		}
	}
	return err
}
