package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	skerry "skerry.dev/skerry/sdk/go"
)

// callsPerCell gives one round trip fewer, since the first call also waits for its cell to start.
const callsPerCell = 6

// toolCells make callsPerCell calls, one after another.
var toolCells = []struct{ language, code string }{
	{"python", "for _n in range(%d): echo(_n)"},
	{"javascript", "for (let n = 0; n < %d; n++) await echo(n)"},
}

// toolsBench compares a cell's call of a tool in the client with a trivial cell.
type toolsBench struct {
	deployment *deployment
	rounds     int
}

func newToolsBench(e environment) benchmark {
	return toolsBench{deployment: e.deployment, rounds: e.cfg.Samples}
}

func (b toolsBench) run(ctx context.Context, report *Report) (err error) {
	ctx, cancel := context.WithTimeout(ctx, partTimeout)
	defer cancel()
	sandbox, err := b.deployment.create(ctx, partTimeout)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, killAll(ctx, sandbox)) }()
	if err := b.deployment.awaitAllPools(ctx); err != nil {
		return err
	}
	for _, cell := range toolCells {
		trivial, roundTrip := "trivial cell, "+cell.language, "tool's round trip, "+cell.language
		taken := samples{}
		for range b.rounds {
			trips, err := timeRoundTrips(ctx, sandbox, cell.language, fmt.Sprintf(cell.code, callsPerCell))
			if err != nil {
				return err
			}
			for _, took := range trips {
				taken.add(roundTrip, took)
				err := taken.time(trivial, func() error {
					return runWhole(ctx, sandbox, skerry.Cell{Code: "1 + 1", Language: cell.language})
				})
				if err != nil {
					return err
				}
			}
		}
		p50 := report.addMeasures(taken, "", trivial, roundTrip)
		report.addTarget(roundTrip, "p50 <= 2 trivial cells", "cells", p50[roundTrip]/p50[trivial], 2)
	}
	return nil
}

// timeRoundTrips returns the times from each of a cell's calls to its next.
func timeRoundTrips(ctx context.Context, sandbox *skerry.Sandbox, language, code string) ([]time.Duration, error) {
	arrivals := make(chan time.Time, callsPerCell)
	echo := skerry.NewTool("echo", "", func(_ context.Context, given struct{ N int }) (int, error) {
		arrivals <- time.Now()
		return given.N, nil
	})
	if err := runWhole(ctx, sandbox, skerry.Cell{Code: code, Language: language, Tools: []skerry.Tool{echo}}); err != nil {
		return nil, err
	}
	var trips []time.Duration
	for last := <-arrivals; len(arrivals) > 0; {
		next := <-arrivals
		trips = append(trips, next.Sub(last))
		last = next
	}
	return trips, nil
}

func runWhole(ctx context.Context, sandbox *skerry.Sandbox, cell skerry.Cell) error {
	result, err := sandbox.RunCell(ctx, cell)
	if err == nil && result.Error != "" {
		return errors.New(result.Error)
	}
	return err
}
