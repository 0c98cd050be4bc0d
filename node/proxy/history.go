package proxy

import (
	"encoding/json"
	"net/http"

	"skerry.dev/skerry/node/history"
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

// IsHistoryPath reports whether a request is for what the node remembers of a sandbox.
func IsHistoryPath(path string) bool { return historyReaders[path] != nil }

func (p *Proxy) serveHistory(w http.ResponseWriter, id string, read func(*history.History) any) {
	h := p.histories.Find(id)
	if h == nil {
		w.WriteHeader(http.StatusNotFound)
		return
	}
	_ = json.NewEncoder(w).Encode(read(h)) // fails only if the gateway has left
}
