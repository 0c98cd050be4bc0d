package history

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"skerry.dev/skerry/proto/guestpb"
)

type counter struct{ cpu, memory, asked atomic.Int64 }

func (c *counter) CPUTime() time.Duration { return time.Duration(c.cpu.Load()) }

func (c *counter) Usage() guestpb.Usage {
	c.asked.Add(1)
	return guestpb.Usage{Memory: c.memory.Load()}
}

func TestAnIdleCounterKeepsOneSampleAndShowsAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r Registry
		var c counter
		go r.Run(t.Context())
		life, end := context.WithCancel(t.Context())
		defer end()
		h := r.Open("a")
		r.Count(life, h, &c, Size{1, 100, 100}, func() uint64 { return 0 })
		if got := h.Metrics(); len(got) != 1 {
			t.Fatalf("a new copy has the metrics %v", got)
		}
		c.cpu.Add(int64(sampleInterval / 2))
		c.memory.Store(70)
		time.Sleep(10 * time.Minute)
		got := h.Metrics()
		last := got[len(got)-1]
		if got[1].CPUUsedPct < 45 || last.CPUUsedPct != 0 || last.MemUsed != 70 {
			t.Errorf("it was busy at %v, and is idle at %v", got[1], last)
		}
		if len(got) < 115 || time.Since(last.Timestamp) > 2*sampleInterval {
			t.Errorf("it has %d metrics, until %v", len(got), last.Timestamp)
		}

		time.Sleep(48 * time.Hour)
		if shown := len(h.Metrics()); shown > 2*maxSamples || len(h.samples) != 3 || c.asked.Load() != 3 {
			t.Errorf("it shows %d, keeps %d, and was asked %d times", shown, len(h.samples), c.asked.Load())
		}
		end()
		time.Sleep(2 * sampleInterval)
		r.mu.Lock()
		defer r.mu.Unlock()
		if len(r.counted) != 0 {
			t.Error("a copy that has ended is still sampled")
		}
	})
}
