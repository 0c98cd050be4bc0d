package arrival

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"skerry.dev/skerry/node/store"
)

const (
	// Some reads are kept for the blocks that a machine waits for.
	maxReads           = 12
	maxBackgroundReads = 4
	// backgroundBlocks are read in one request. They match the store's segments.
	backgroundBlocks = 4

	wantedPoll = time.Millisecond
	unusedPoll = 100 * time.Millisecond
	retryPause = time.Second
	// stallTimeout is for a store that never answers, as on a network filesystem whose server has gone.
	stallTimeout = 5 * time.Minute
)

var errUnused = errors.New("nothing needs the layer any more")

// A read is of the blocks from first up to end.
type read struct {
	first, end int
	background bool
	err        error
}

// A plan decides which blocks are read next.
type plan struct {
	begun   []bool
	missing int // blocks that have not arrived
	// next is where the background goes on: after the last block that was wanted.
	next              int
	reads, background int
}

func newPlan(arrived []byte) *plan {
	p := &plan{begun: make([]bool, len(arrived))}
	for i, mark := range arrived {
		p.begun[i] = mark != 0
		if mark == 0 {
			p.missing++
		}
	}
	return p
}

// begin returns the reads that there is room for, those of wanted blocks first.
func (p *plan) begin(wanted []byte) (reads []read) {
	for i, mark := range wanted {
		if mark != 0 && !p.begun[i] && p.reads < maxReads {
			reads = append(reads, p.take(i, i+1, false))
		}
	}
	for seen := 0; seen < len(p.begun) && p.background < maxBackgroundReads && p.reads < maxReads; seen++ {
		first := p.next % len(p.begun)
		if p.begun[first] {
			p.next = first + 1
			continue
		}
		reads = append(reads, p.take(first, first-first%backgroundBlocks+backgroundBlocks, true))
	}
	return reads
}

// take stops short of limit at a block that has been begun.
func (p *plan) take(first, limit int, background bool) read {
	r := read{first: first, end: first, background: background}
	for r.end < min(limit, len(p.begun)) && !p.begun[r.end] {
		p.begun[r.end] = true
		r.end++
	}
	p.next = r.end
	p.reads++
	if background {
		p.background++
	}
	return r
}

func (p *plan) end(r read) {
	p.missing -= r.end - r.first
	p.reads--
	if r.background {
		p.background--
	}
}

// fetch returns nil once all blocks have arrived. It does not wait for reads that it has given up on.
func (f *Fetcher) fetch(fill *Fill) error {
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	arrived, wanted := make([]byte, blocksOf(fill.layer)), make([]byte, blocksOf(fill.layer))
	if _, err := fill.arrived.ReadAt(arrived, 0); err != nil {
		return err
	}
	plan := newPlan(arrived)
	results := make(chan read, maxReads)
	polls := time.NewTicker(wantedPoll)
	defer polls.Stop()
	audits := time.NewTicker(unusedPoll)
	defer audits.Stop()
	stall := time.NewTimer(stallTimeout)
	defer stall.Stop()

	for plan.missing > 0 {
		// A machine can write this file, and so cut it short.
		n, err := fill.wanted.ReadAt(wanted, 0)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		for _, r := range plan.begin(wanted[:n]) {
			go func() {
				r.err = f.readWithRetries(ctx, fill, r)
				results <- r
			}()
		}
		select {
		case r := <-results:
			plan.end(r)
			if err := f.publish(fill, r, plan.missing == 0); err != nil {
				return err
			}
			stall.Reset(stallTimeout)
		case <-polls.C:
		case <-audits.C:
			if f.retireIfUnused(fill) {
				return errUnused
			}
		case <-stall.C:
			return fmt.Errorf("the store has not answered for %v", stallTimeout)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// publish lets machines use the blocks of a read that has ended, unless it has failed.
func (f *Fetcher) publish(fill *Fill, r read, isLast bool) error {
	if r.err != nil {
		return r.err
	}
	if isLast { // a snapshot may follow at once, and should find the layer in the store
		f.cfg.Whole(fill.data.Name(), fill.id)
	}
	_, err := fill.arrived.WriteAt(bytes.Repeat([]byte{1}, r.end-r.first), int64(r.first))
	return err
}

func (f *Fetcher) readWithRetries(ctx context.Context, fill *Fill, r read) error {
	began := time.Now()
	for {
		err := fill.layer.FetchRange(ctx, fill.data, int64(r.first)*blockBytes, int64(r.end-r.first)*blockBytes)
		if err == nil || errors.Is(err, store.ErrCorrupt) || time.Since(began) >= f.cfg.RetryFor {
			return err
		}
		select {
		case <-time.After(retryPause):
		case <-ctx.Done():
			return err
		}
	}
}
