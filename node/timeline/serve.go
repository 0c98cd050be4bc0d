package timeline

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/archive"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/timelinepb"
)

const (
	maxRequestBytes = 1 << 20
	serveTimeout    = 10 * time.Minute
	// readBatch steps are in memory at once.
	readBatch = 32
)

const whyRunning = "it is still running"

// ServeHTTP answers a gateway's timelinepb.ReadRequest. It gives 410 if the one step that is asked for does not exist.
func (k *Keeper) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), serveTimeout)
	defer cancel()
	req := &timelinepb.ReadRequest{}
	data, err := io.ReadAll(io.LimitReader(r.Body, maxRequestBytes))
	if err != nil || proto.Unmarshal(data, req) != nil || req.Ref.GetTimeline().Own() == nil {
		http.Error(w, "the request names no timeline", http.StatusBadRequest)
		return
	}
	v, err := k.look(ctx, req.Ref)
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	p := v.page(req)
	switch {
	case req.Exact && p.Steps == 0:
		w.WriteHeader(http.StatusGone) // a node of an earlier release gives 404 for the path
	case req.Diff:
		k.serveDiff(ctx, w, v, p)
	default:
		if err := k.writePage(ctx, w, v, p); err != nil {
			k.cfg.Logger.Warn("reading a timeline", "sandbox", req.Ref.SandboxId, "error", err)
			panic(http.ErrAbortHandler)
		}
	}
}

// A page is the steps that a request asks for.
type page struct {
	*timelinepb.Page
	steps   []store.StepRef
	pending []*timelinepb.Step
}

func (v *view) page(req *timelinepb.ReadRequest) page {
	p := page{Page: &timelinepb.Page{Head: v.position.GetHead()}}
	take := func(number uint64) bool {
		switch {
		case number == 0, number < req.From, req.Exact && number != req.From:
			return false
		case p.Steps == max(req.Limit, 1):
			p.More = true
			return false
		}
		p.Steps++
		return true
	}
	for _, step := range v.steps {
		if take(step.Number) {
			p.steps = append(p.steps, step)
		}
	}
	for _, step := range v.pending {
		if take(step.Number) {
			p.pending = append(p.pending, step)
		}
	}
	return p
}

func (k *Keeper) serveDiff(ctx context.Context, w http.ResponseWriter, v *view, p page) {
	if len(p.steps) == 0 {
		return // it is still running, and has no diff yet
	}
	whole, err := archive.Bounded(ctx, func() (*timelinepb.Whole, error) {
		if queued := v.queued[p.steps[0].Number]; queued != nil {
			return &timelinepb.Whole{Diff: queued.diff}, nil
		}
		return k.cfg.Steps.ReadWhole(ctx, p.steps[0])
	})
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Length", strconv.Itoa(len(whole.Diff.GetPatch())))
	_, _ = w.Write(whole.Diff.GetPatch()) // fails only if the gateway has left
}

func (k *Keeper) writePage(ctx context.Context, to io.Writer, v *view, p page) error {
	w := bufio.NewWriter(to) // which keeps its first error for Flush
	_, _ = protodelim.MarshalTo(w, p.Page)
	branch := v.branch()
	for batch := range slices.Chunk(p.steps, readBatch) {
		entries, err := k.read(ctx, v, batch...)
		if err != nil {
			return err
		}
		for i, entry := range entries {
			shown := &timelinepb.Shown{
				Step: entry.Step, NoCheckpoint: v.whyNoCheckpoint(entry), OnBranch: branch[batch[i].Number],
			}
			_, _ = protodelim.MarshalTo(w, shown)
		}
	}
	for _, step := range p.pending {
		_, _ = protodelim.MarshalTo(w, &timelinepb.Shown{Step: step, NoCheckpoint: whyRunning, OnBranch: true})
	}
	return w.Flush()
}
