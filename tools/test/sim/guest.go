package sim

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/lease"
)

// A call into a sandbox goes to guestPath. It makes the write that its query names, if any.
const (
	guestPath  = "/files"
	writeQuery = "write"
)

// A guestAnswer is all that a copy has, and what its node knows of it.
type guestAnswer struct {
	Sandbox, Owner, Copy, Policy string
	Writes                       []int
	Placed                       time.Time
}

// serveGateway passes a call on to a copy, if that has the epoch and its lease.
func (a *agent) serveGateway(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == nodepb.PingPath {
		w.WriteHeader(http.StatusNoContent)
		return
	}
	epoch, _ := strconv.ParseUint(r.Header.Get(nodepb.HeaderEpoch), 10, 64) // no copy has epoch 0
	id := copyID{r.Header.Get(nodepb.HeaderSandbox), epoch}
	m := a.awaitRunning(id, true)
	if !a.lockOnceReady(m) {
		return
	}
	defer a.unlock()
	switch {
	case m == nil || m.isGone():
		w.Header().Set(nodepb.HeaderGone, nodepb.GoneEnded)
		if a.ended[id].paused {
			w.Header().Set(nodepb.HeaderGone, nodepb.GonePaused)
		}
		api.SandboxGone(id.sandbox, a.ended[id].reason).Write(w)
	case !m.lease.Valid():
		w.Header().Set(nodepb.HeaderGone, nodepb.GoneFenced)
		api.Errorf(http.StatusServiceUnavailable, "%v", lease.ErrLapsed).Write(w)
	default:
		_ = json.NewEncoder(w).Encode(m.call(r)) // it goes to memory
	}
}

// lockOnceReady is lock, after waiting out a pause and a moment for a lease. m may be nil.
func (a *agent) lockOnceReady(m *machine) bool {
	ctx, cancel := context.WithTimeout(a.life.ctx, leaseWait)
	defer cancel()
	for a.lock() {
		if m == nil || m.isGone() || m.thawed == nil && (m.lease.Valid() || ctx.Err() != nil) {
			return true
		}
		thawed, own := m.thawed, m.lease
		a.unlock()
		if thawed == nil {
			_ = own.Await(ctx) // the next turn looks again
			continue
		}
		select {
		case <-thawed:
		case <-m.gone:
		case <-a.life.ctx.Done():
		}
	}
	return false
}

func (m *machine) call(r *http.Request) guestAnswer {
	m.hasUserCode = true
	m.called = true
	m.sameAs = ""
	if write, err := strconv.Atoi(r.URL.Query().Get(writeQuery)); err == nil {
		m.image.writes = append(slices.Clip(m.image.writes), write)
	}
	m.node.region.world.checkOneCopyActs(m.sandbox)
	return guestAnswer{
		Sandbox: m.sandbox, Owner: m.image.owner, Copy: m.String(), Policy: policyIn(m.egress),
		Writes: m.image.writes, Placed: m.placed,
	}
}
