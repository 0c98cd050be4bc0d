package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/ids"
	skerry "skerry.dev/skerry/sdk/go"
)

// The measures of workerdBench, beside nodeStart.
const (
	workerdRequest = "workerd: a request that starts no isolate"
	workerdStart   = "workerd: start, first result"
	clientStart    = "Go client: create, first result"
)

// A script is one expression that keeps a CPU busy.
type script struct{ name, code, value string }

var scripts = []script{
	{"counting primes", `(() => {
		let count = 0;
		for (let n = 2; n < 300000; n++) {
			let divisor = 2;
			while (divisor * divisor <= n && n % divisor) divisor++;
			if (divisor * divisor > n) count++;
		}
		return count;
	})()`, "25997"},
	{"shaping JSON", `(() => {
		const orders = Array.from({ length: 20000 }, (_, id) => ({ id, buyer: "b" + (id % 97), cents: id % 1000 }));
		const totals = new Map();
		for (const { buyer, cents } of JSON.parse(JSON.stringify(orders)).sort((a, b) => a.cents - b.cents)) {
			totals.set(buyer, (totals.get(buyer) ?? 0) + cents);
		}
		return [...totals.values()].reduce((a, b) => a + b);
	})()`, "9990000"},
}

// workerdBench compares isolate-js with the isolates that Cloudflare's workerd loads on demand.
type workerdBench struct {
	deployment *deployment
	baseline   baseline
	memory     *isolateMemory
	program    string
	rounds     int
	slowRounds int
	idle       int
}

func newWorkerdBench(e environment) benchmark {
	// Each of workerd's takes megabytes.
	const maxIdle = 1000
	return workerdBench{
		deployment: e.deployment,
		baseline:   e.baseline,
		memory:     e.isolateMemory,
		program:    e.cfg.Workerd,
		rounds:     e.cfg.Samples,
		slowRounds: e.cfg.StateSamples,
		idle:       min(e.cfg.IdleIsolates, maxIdle),
	}
}

func (b workerdBench) run(ctx context.Context, report *Report) error {
	ctx, cancel := context.WithTimeout(ctx, partTimeout)
	defer cancel()
	if err := b.memory.begin(ctx); err != nil {
		return err
	}
	// Memory is first, while the agent has no room left over from other isolates.
	for _, compare := range []func(context.Context, workerd, *Report) error{b.memories, b.starts, b.speeds} {
		if err := withWorkerd(ctx, b.program, func(w workerd) error { return compare(ctx, w, report) }); err != nil {
			return err
		}
	}
	return nil
}

func (b workerdBench) memories(ctx context.Context, w workerd, report *Report) (err error) {
	isolates := make([]*skerry.Sandbox, 1+b.idle)
	defer func() { err = errors.Join(err, killIsolates(ctx, isolates)) }()
	var ours, theirs []float64
	names := []string{}
	for _, more := range [][]*skerry.Sandbox{isolates[:1], isolates[1:]} {
		if err := b.deployment.startIsolates(ctx, more, api.TemplateIsolateJS, isolateCalls); err != nil {
			return err
		}
		for range more {
			names = append(names, ids.Random())
			if err := w.expect(ctx, names[len(names)-1], "1 + 1", "2"); err != nil {
				return err
			}
		}
		used, err := b.memory.added(ctx)
		if err != nil {
			return err
		}
		ours, theirs = append(ours, used.total()), append(theirs, processMB(w.pid))
	}
	// An isolate that had been dropped would be made again, with this code.
	for _, name := range names {
		if err := w.expect(ctx, name, "0", "2"); err != nil {
			return fmt.Errorf("checking that workerd has kept its isolates: %w", err)
		}
	}
	each := fmt.Sprintf("memory that each of %d more idle isolates adds", b.idle)
	report.addFigure("workerd: memory with one isolate", "MB", theirs[0])
	report.addFigure("Skerry: memory of a node with one isolate", "MB", ours[0])
	report.addFigure("workerd: "+each, "MB", (theirs[1]-theirs[0])/float64(b.idle))
	report.addFigure("Skerry: "+each, "MB", (ours[1]-ours[0])/float64(b.idle))
	return nil
}

func (b workerdBench) starts(ctx context.Context, w workerd, report *Report) error {
	node, err := openIsolateNode(b.baseline.host)
	if err != nil {
		return err
	}
	defer node.close()
	round := func(taken samples) error {
		isolate := make([]*skerry.Sandbox, 1)
		time.Sleep(rest)
		echoErr := taken.time(workerdRequest, func() error { return w.expect(ctx, "", "2", "2") })
		time.Sleep(rest)
		workerdErr := taken.time(workerdStart, func() error { return w.expect(ctx, ids.Random(), "1 + 1", "2") })
		time.Sleep(rest)
		nodeErr := node.sample(ctx, taken, nodeStart, api.TemplateIsolateJS, benchTenant)
		time.Sleep(rest)
		clientErr := taken.time(clientStart, func() error {
			return b.deployment.startIsolates(ctx, isolate, api.TemplateIsolateJS, 1)
		})
		return errors.Join(echoErr, workerdErr, nodeErr, clientErr, killAll(ctx, isolate...))
	}
	if err := round(samples{}); err != nil { // which starts workers, and opens connections
		return err
	}
	time.Sleep(settle)
	taken := samples{}
	for range b.rounds {
		if err := round(taken); err != nil {
			return err
		}
	}
	report.addMeasures(taken, "", workerdRequest, workerdStart)
	report.addMeasures(taken, " (beside workerd)", nodeStart, clientStart)
	return nil
}

// speeds run each script in new isolates, as a cell is run once. Both times include the start.
func (b workerdBench) speeds(ctx context.Context, w workerd, report *Report) error {
	for _, s := range scripts {
		ours, theirs := "Skerry: "+s.name, "workerd: "+s.name
		taken := samples{}
		for range b.slowRounds {
			workerdErr := taken.time(theirs, func() error { return w.expect(ctx, ids.Random(), s.code, s.value) })
			if err := errors.Join(workerdErr, b.sampleScript(ctx, taken, ours, s)); err != nil {
				return err
			}
		}
		p50 := report.addMeasures(taken, "", theirs, ours)
		report.addFigure(ours+", in workerd's times", "x", p50[ours]/p50[theirs])
	}
	return nil
}

func (b workerdBench) sampleScript(ctx context.Context, taken samples, name string, s script) error {
	var isolate *skerry.Sandbox
	err := taken.time(name, func() (err error) {
		opts := skerry.CreateOptions{Template: api.TemplateIsolateJS, Timeout: roundTimeout}
		if isolate, err = b.deployment.client.Create(ctx, opts); err != nil {
			return err
		}
		result, err := isolate.RunCode(ctx, s.code)
		if err == nil && result.Value != s.value {
			return fmt.Errorf("%s gave %+v", s.name, result)
		}
		return err
	})
	return errors.Join(err, killAll(ctx, isolate))
}
