package store

import (
	"context"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
)

// A jobGroup runs small jobs side by side. Each takes one of the store's slots.
type jobGroup struct {
	group *errgroup.Group
	ctx   context.Context // ends with the first error
	slots chan struct{}
}

func (o *objectStore) newJobs(ctx context.Context) *jobGroup {
	group, ctx := errgroup.WithContext(ctx)
	return &jobGroup{group, ctx, o.slots}
}

// do waits for a slot, and starts job. It fails once an earlier job has.
func (g *jobGroup) do(job func(context.Context) error) error {
	select {
	case g.slots <- struct{}{}:
	case <-g.ctx.Done():
		return g.ctx.Err()
	}
	g.group.Go(func() error {
		defer func() { <-g.slots }()
		return job(g.ctx)
	})
	return nil
}

// finish waits for the jobs. Their error is the cause of err, and so goes first.
func (g *jobGroup) finish(err error) error {
	if failure := g.group.Wait(); failure != nil {
		return failure
	}
	return err
}

// forEach runs job for the numbers below count, side by side. It stops at the first error.
func (o *objectStore) forEach(ctx context.Context, count int, job func(ctx context.Context, i int) error) error {
	jobs := o.newJobs(ctx)
	for i := range count {
		if err := jobs.do(func(ctx context.Context) error { return job(ctx, i) }); err != nil {
			return jobs.finish(err)
		}
	}
	return jobs.finish(nil)
}

// A budget bounds the memory that packs take, whatever the number of snapshots under way.
type budget struct{ bytes *semaphore.Weighted }

func newBudget() *budget { return &budget{semaphore.NewWeighted(budgetBytes)} }

// A packJobGroup is like a jobGroup, for jobs that each take some of a budget.
type packJobGroup struct {
	group  *errgroup.Group
	ctx    context.Context // ends with the first error
	budget *budget
}

func (o *objectStore) newPackJobs(ctx context.Context, b *budget) *packJobGroup {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(o.parallelism())
	return &packJobGroup{group, ctx, b}
}

// do waits for room, and starts the job that prepare returns. It fails once an earlier job has.
func (g *packJobGroup) do(bytes int64, prepare func() (job func(context.Context) error, err error)) error {
	if err := g.budget.bytes.Acquire(g.ctx, bytes); err != nil {
		return err
	}
	job, err := prepare()
	if err != nil {
		g.budget.bytes.Release(bytes)
		return err
	}
	g.group.Go(func() error {
		defer g.budget.bytes.Release(bytes)
		return job(g.ctx)
	})
	return nil
}

// finish waits for the jobs. Their error is the cause of err, and so goes first.
func (g *packJobGroup) finish(err error) error {
	if failure := g.group.Wait(); failure != nil {
		return failure
	}
	return err
}
