// Command regionbench measures one region's control plane: three real schedulers, each a
// process with its own disk log, and simulated nodes that speak real NATS and gossip.
// Run it with `make bench-region`. docs/performance.md has the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"
)

type settings struct {
	skerry           string
	duration         time.Duration
	inFlight         int
	nodes, sandboxes int
	members          int
}

type part struct {
	name      string
	syncDelay time.Duration
	run       func(*region, context.Context, settings) error
}

var parts = []part{
	{"rate", 0, (*region).measureRate},
	{"slow-disk", 2 * time.Millisecond, (*region).measureRate},
	{"size", 0, (*region).measureSize},
	{"gossip", 0, (*region).measureGossip},
}

func main() {
	var s settings
	flag.StringVar(&s.skerry, "skerry", "bin/skerry", "the program that runs the schedulers")
	flag.DurationVar(&s.duration, "duration", 15*time.Second, "how long a rate is measured for")
	flag.IntVar(&s.inFlight, "in-flight", 200, "creates at once")
	flag.IntVar(&s.nodes, "nodes", 5000, "simulated nodes, at the full size")
	flag.IntVar(&s.sandboxes, "sandboxes", 500_000, "sandboxes, at the full size")
	flag.IntVar(&s.members, "members", 200, "nodes that are each a member of gossip")
	only := flag.String("only", "rate,slow-disk,size,gossip", "the parts to run")
	flag.Parse()
	debug.SetGCPercent(200) // the schedulers need the CPUs
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := run(ctx, s, strings.Split(*only, ","))
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "regionbench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, s settings, names []string) error {
	if s.duration <= 0 || s.inFlight < 1 || s.members < 2 || s.nodes < 10 || s.sandboxes < 10*pageSize {
		return fmt.Errorf("it takes a duration, a create in flight, 2 members, 10 nodes and %d sandboxes at the least",
			10*pageSize)
	}
	for _, name := range names {
		i := slices.IndexFunc(parts, func(p part) bool { return p.name == name })
		if i < 0 {
			return fmt.Errorf("there is no part %q", name)
		}
		fmt.Printf("\n%s\n", name)
		r, err := startRegion(ctx, s.skerry, parts[i].syncDelay)
		if err != nil {
			return err
		}
		if err := errors.Join(parts[i].run(r, ctx, s), r.close()); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func row(name, format string, values ...any) {
	fmt.Printf("  %-42s %s\n", name, fmt.Sprintf(format, values...))
}

// await returns how long it took until ok.
func await(ctx context.Context, what string, ok func() bool) (time.Duration, error) {
	const waitLimit = 5 * time.Minute
	for began := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		if ok() {
			return time.Since(began), nil
		}
		if ctx.Err() != nil || time.Since(began) > waitLimit {
			return 0, errors.Join(fmt.Errorf("gave up waiting until %s", what), ctx.Err())
		}
	}
}
