package drill

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

const (
	// All canaries together make a call this often, or each one, if that is less.
	callEvery       = 25 * time.Millisecond
	canaryCallEvery = 100 * time.Millisecond
	createEvery     = 500 * time.Millisecond
	callTimeout     = 40 * time.Second
	// spareAfter is how long a gateway has to answer a ping before a spare one is used.
	spareAfter = time.Second

	// creates stands in for a canary's name.
	creates = "creates"
)

// A canary counts its calls in a variable. So its answers show what it has lost, a call
// that was made twice, and a second copy.
type canary struct {
	name    string
	durable bool
	sandbox *skerry.Sandbox
	spare   *skerry.Sandbox // the same, at the spare gateway

	// Guarded by run.mu.
	count    int     // in its last answer
	answered float64 // when the last call that it answered began
	safe     int     // before its checkpoint was acknowledged
}

// A Call is one request of the load.
type Call struct {
	// Canary is a canary's name, or "creates".
	Canary string  `json:"canary"`
	Began  float64 `json:"began"`
	Ended  float64 `json:"ended"`
	Count  int     `json:"count,omitempty"`
	Error  string  `json:"error,omitempty"`
}

func (r *run) options(lifetime time.Duration) skerry.CreateOptions {
	return skerry.CreateOptions{
		Template: api.TemplateInterpreter, Location: r.plan.position, Timeout: lifetime, Metadata: map[string]string{"drill": r.Name},
	}
}

func (r *run) startCanaries(ctx context.Context) error {
	var starts errgroup.Group
	starts.SetLimit(4)
	for i := range r.Canaries + 1 {
		// They end by themselves if the drill is killed.
		c, opts := &canary{name: "ordinary", durable: i < r.Canaries}, r.options(r.Limit+5*time.Minute)
		if c.durable {
			c.name, opts.Metadata[api.MetadataDurable] = fmt.Sprint("durable-", i+1), r.Interval.String()
		}
		r.canaries = append(r.canaries, c)
		starts.Go(func() (err error) {
			c.sandbox, err = r.Client.Create(ctx, opts)
			if err != nil {
				return err
			}
			if c.sandbox.Region != r.plan.Region {
				return fmt.Errorf("region %s did not take one; it may be full, or closed to this key's tenant", r.plan.Region)
			}
			if r.Spare != nil {
				if c.spare, err = r.Spare.Get(ctx, c.sandbox.SandboxID); err != nil {
					return err
				}
			}
			_, err = c.sandbox.RunCode(ctx, "count = 0")
			return err
		})
	}
	if err := starts.Wait(); err != nil {
		return err
	}
	r.note("%d durable canaries and an ordinary one run in %s", r.Canaries, r.plan.Region)
	return nil
}

func (r *run) killCanaries(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	var kills sync.WaitGroup
	for _, c := range r.canaries {
		if c.sandbox != nil {
			kills.Go(func() { _ = c.sandbox.Kill(ctx) }) // or its timeout does
		}
	}
	kills.Wait()
}

// useSpare does what a load balancer would.
func (r *run) useSpare(ctx context.Context) bool {
	if r.Spare == nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, spareAfter)
	defer cancel()
	_, err := r.Client.Regions(ctx)
	return err != nil
}

// startLoad returns a function that waits for the calls in flight. It may be called again.
func (r *run) startLoad(ctx context.Context) (stop func()) {
	var clients sync.WaitGroup
	more, cancel := context.WithCancel(ctx)
	repeat := func(name string, every time.Duration, call func(context.Context) (int, error)) {
		clients.Go(func() {
			for ; more.Err() == nil; sleep(more, every) {
				ctx, cancel := context.WithTimeout(ctx, callTimeout)
				began := r.now()
				count, err := call(ctx)
				cancel()
				r.record(Call{Canary: name, Began: began, Ended: r.now(), Count: count}, err)
			}
		})
	}
	for _, c := range r.canaries {
		repeat(c.name, max(canaryCallEvery, callEvery*time.Duration(len(r.canaries))), func(ctx context.Context) (int, error) { return r.count(ctx, c) })
	}
	repeat(creates, createEvery, func(ctx context.Context) (int, error) {
		client, opts := r.Client, r.options(30*time.Second)
		opts.Template = api.TemplateBase
		if r.useSpare(ctx) {
			client = r.Spare
		}
		sandbox, err := client.Create(ctx, opts)
		if err == nil {
			clients.Go(func() { _ = sandbox.Kill(more) }) // or its timeout does
		}
		return 0, err
	})
	return func() {
		cancel()
		clients.Wait()
	}
}

func (r *run) count(ctx context.Context, c *canary) (int, error) {
	sandbox, began := c.sandbox, r.now()
	if r.useSpare(ctx) {
		sandbox = c.spare
	}
	result, err := sandbox.RunCode(ctx, "count += 1; count")
	if err != nil {
		return 0, err
	}
	count, err := strconv.Atoi(result.Value)
	if err != nil {
		return 0, fmt.Errorf("it has lost its variable: %s", result.Error)
	}
	r.mu.Lock()
	last := c.count
	c.count, c.answered = count, began
	r.mu.Unlock()
	if count <= last {
		r.note("%s is back, and its count has gone from %d to %d", c.name, last, count-1)
	}
	return count, nil
}

func (r *run) record(call Call, err error) {
	if err != nil {
		call.Error = err.Error()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls = append(r.calls, call)
}

// haveAnswered reports whether each durable canary, or each of all, has answered a call that began after a time.
func (r *run) haveAnswered(after float64, all bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.canaries {
		if (all || c.durable) && c.answered <= after {
			return false
		}
	}
	return true
}

func (r *run) checkpoint(ctx context.Context) error {
	var checkpoints errgroup.Group
	checkpoints.SetLimit(4)
	for _, c := range r.canaries[:r.Canaries] {
		checkpoints.Go(func() error {
			r.mu.Lock()
			c.safe = c.count
			r.mu.Unlock()
			_, err := c.sandbox.Checkpoint(ctx)
			return err
		})
	}
	if err := checkpoints.Wait(); err != nil {
		return err
	}
	r.note("a checkpoint of each is acknowledged")
	return nil
}
