package drill

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

const (
	// The canaries together make a call every callEvery, but none more often than every canaryCallEvery.
	callEvery       = 25 * time.Millisecond
	canaryCallEvery = 100 * time.Millisecond
	createEvery     = 500 * time.Millisecond
	callTimeout     = 40 * time.Second
	// spareAfter is how long a gateway has to answer a ping before a spare one is used.
	spareAfter = time.Second

	// creates takes the place of a canary's name in the Calls that create a sandbox.
	creates = "creates"
)

// A canary counts its calls in a variable. So its answers show what it has lost, a call
// that was made twice, and a second copy.
type canary struct {
	name    string
	durable bool
	sandbox *skerry.Sandbox
	spare   *skerry.Sandbox // the same, at the spare gateway

	mu       sync.Mutex
	count    int     // in its last answer
	answered float64 // when the last call that it answered began
	safe     int     // its count just before its acknowledged checkpoint
}

// recordAnswer returns the count of the answer before.
func (c *canary) recordAnswer(count int, began float64) (previous int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	previous = c.count
	c.count = count
	c.answered = began
	return previous
}

func (c *canary) hasAnswered(after float64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.answered > after
}

func (c *canary) checkpoint(ctx context.Context) error {
	c.mu.Lock()
	c.safe = c.count
	c.mu.Unlock()
	_, err := c.sandbox.Checkpoint(ctx)
	return err
}

// haveAnswered reports whether each canary has answered a call that began after a time.
func haveAnswered(canaries []*canary, after float64) bool {
	return !slices.ContainsFunc(canaries, func(c *canary) bool { return !c.hasAnswered(after) })
}

func (r *run) durableCanaries() []*canary { return r.canaries[:r.Canaries] }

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
		Template: api.TemplateInterpreter,
		Location: r.plan.position,
		Timeout:  lifetime,
		Metadata: map[string]string{"drill": r.Name},
	}
}

func (r *run) startCanaries(ctx context.Context) error {
	var starts errgroup.Group
	starts.SetLimit(4)
	for i := range r.Canaries + 1 {
		c := &canary{name: "ordinary"}
		if i < r.Canaries {
			c = &canary{name: fmt.Sprint("durable-", i+1), durable: true}
		}
		r.canaries = append(r.canaries, c)
		starts.Go(func() error { return r.startCanary(ctx, c) })
	}
	if err := starts.Wait(); err != nil {
		return err
	}
	r.note("%d durable canaries and an ordinary one run in %s", r.Canaries, r.plan.Region)
	return nil
}

func (r *run) startCanary(ctx context.Context, c *canary) (err error) {
	// The timeout removes it if the drill is killed.
	opts := r.options(r.Limit + 5*time.Minute)
	if c.durable {
		opts.Metadata[api.MetadataDurable] = r.Interval.String()
	}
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

// useSpare reports whether a load balancer would now send a call to the spare gateway.
func (r *run) useSpare(ctx context.Context) bool {
	if r.Spare == nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, spareAfter)
	defer cancel()
	_, err := r.Client.Regions(ctx)
	return err != nil
}

// startLoad calls the canaries and creates sandboxes until stop, which waits for the calls in flight.
// stop may be called twice.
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
	every := max(canaryCallEvery, callEvery*time.Duration(len(r.canaries)))
	for _, c := range r.canaries {
		repeat(c.name, every, func(ctx context.Context) (int, error) { return r.count(ctx, c) })
	}
	repeat(creates, createEvery, func(ctx context.Context) (int, error) {
		opts := r.options(30 * time.Second)
		opts.Template = api.TemplateBase
		client := r.Client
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
	began := r.now()
	sandbox := c.sandbox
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
	if last := c.recordAnswer(count, began); count <= last {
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

func (r *run) checkpoint(ctx context.Context) error {
	var checkpoints errgroup.Group
	checkpoints.SetLimit(4)
	for _, c := range r.durableCanaries() {
		checkpoints.Go(func() error { return c.checkpoint(ctx) })
	}
	if err := checkpoints.Wait(); err != nil {
		return err
	}
	r.note("a checkpoint of each is acknowledged")
	return nil
}
