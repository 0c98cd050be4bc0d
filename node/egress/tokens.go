package egress

import (
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"skerry.dev/skerry/proto/guestpb"
)

// tokensTimeout bounds each step of a request for tokens.
const tokensTimeout = 10 * time.Second

// serveTokens gives a guest those of its identity tokens that its creator has let it read.
// No policy applies, since nothing leaves the node.
func (f *flow) serveTokens(cfg *config) {
	server := &http.Server{
		ErrorLog: discardLog, MaxHeaderBytes: maxHeaderBytes, ReadTimeout: tokensTimeout, WriteTimeout: 2 * tokensTimeout,
		Handler: http.HandlerFunc(cfg.answerTokens),
	}
	server.SetKeepAlivesEnabled(false) // the next request may be under another config
	_ = server.Serve(&oneConn{flow: f})
}

func (cfg *config) answerTokens(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet || r.URL.Path != guestpb.TokensPath || r.Header.Get(guestpb.TokensHeader) == "" {
		http.Error(w, "read this sandbox's identity tokens from the files in "+guestpb.TokensDir, http.StatusNotFound)
		return
	}
	tokens := map[string]string{}
	for _, name := range cfg.readableTokens {
		token, err := cfg.rules.Token(r.Context(), name)
		if err != nil {
			http.Error(w, fmt.Sprintf("the identity token %q: %v", name, err), http.StatusServiceUnavailable)
			return
		}
		tokens[name] = token
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(tokens) // the guest asks again
}
