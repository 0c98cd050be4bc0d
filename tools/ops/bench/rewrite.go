package bench

import (
	"context"
	"fmt"
	"time"
)

// Each of these cells overwrites every page that fillCell has made.
var rewrites = []struct{ order, cell string }{
	{"in order", `pages[:] = pages[0] + 1`},
	{"in random order", `pages[order] = pages[0] + 1`},
}

// measureRewrite times the worst case of copy-on-write. It has no target, since
// what it is compared with is another release.
func (r *run) measureRewrite(ctx context.Context) error {
	return r.withCopyRun(ctx, func(c copyRun) error {
		if err := c.openLarge(); err != nil {
			return err
		}
		if err := c.sdk.do("run", "order = rng.permutation(len(pages))"); err != nil {
			return err
		}
		for _, rewrite := range rewrites {
			name := fmt.Sprintf("rewrite %d MB %s", r.LargeMB, rewrite.order)
			if err := c.sampleRewrites(ctx, name, rewrite.cell); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c copyRun) sampleRewrites(ctx context.Context, name, cell string) error {
	writers := []struct{ name, step string }{
		{name + ": a fork's child", "runInCopies"},
		{name + ": its source", "run"},
		{name + ": the source again", "run"},
	}
	for range c.StateSamples {
		if err := c.sdk.do("fork", 1); err != nil {
			return err
		}
		time.Sleep(settle) // a runtime may load the child's memory in the background
		for _, writer := range writers {
			took, err := c.sdk.take(writer.step, cell)
			if err != nil {
				return err
			}
			c.taken.add(writer.name, took)
		}
		if err := c.sdk.do("discard", nil); err != nil {
			return err
		}
		if err := c.awaitAllCalm(ctx); err != nil {
			return err
		}
	}
	for _, writer := range writers {
		c.addMeasures(c.taken, "", writer.name)
	}
	return nil
}
