package node

import (
	"encoding/json"
	"net/http"

	"skerry.dev/skerry/node/history"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
)

var historyReaders = map[string]func(*history.History) any{
	nodepb.LogPath:     func(h *history.History) any { return h.Entries() },
	nodepb.MetricsPath: func(h *history.History) any { return h.Metrics() },
	nodepb.LatestMetricPath: func(h *history.History) any {
		all := h.Metrics()
		return all[max(0, len(all)-1):]
	},
}

// serveHistory answers a gateway, which has checked whose sandbox it is.
func (a *agent) serveHistory(w http.ResponseWriter, id string, read func(*history.History) any) {
	if h := a.histories.Find(id); h == nil {
		w.WriteHeader(http.StatusNotFound)
	} else {
		_ = json.NewEncoder(w).Encode(read(h)) // fails only if the gateway has left
	}
}

// measure is for a sandbox that has its instance.
func (s *sandbox) measure() {
	shape := s.instance.Spec()
	s.history.Measure(s.ctx, history.Subject{
		Machine: s.instance, OwnMemory: s.instance.OwnMemory(), Overhead: &s.overhead,
		Size: history.Size{CPUs: shape.Cpus, Memory: int64(shape.MemoryMb) << 20, Disk: int64(shape.DiskMb) << 20},
		Calls: func() uint64 {
			count, _ := s.calls.Passed()
			return count
		},
	})
}

// logLife adds to a sandbox's log what has become of it.
func (a *agent) logLife(s *sandbox, level, message string) {
	s.history.Log(level, message, "logger", "sandbox", "node", a.cfg.Credentials.Name)
}

func beginningOf(place *nodepb.Place) string {
	switch {
	case place.From == nil:
		return "the sandbox started from template " + place.TemplateId
	case place.ReplacesEpoch != 0:
		return "the sandbox was rolled back"
	case place.PausedEpoch == 0:
		return "the sandbox started from a saved state"
	case place.Reboot || place.From.DiskOnly:
		return "the sandbox was resumed from its files"
	default:
		return "the sandbox was resumed"
	}
}

// closeHistory is called as a sandbox leaves the table.
func (a *agent) closeHistory(s *sandbox, why ending) {
	switch last := a.histories.Close(s.place.SandboxId); {
	case why.paused:
		a.logLife(s, api.LevelInfo, "the sandbox was paused")
	case !last: // a rollback has replaced this copy, or has failed
	case why.reason != "":
		a.logLife(s, api.LevelError, "the sandbox ended: "+why.reason)
	default:
		a.logLife(s, api.LevelInfo, "the sandbox was killed, or reached its timeout")
	}
}
