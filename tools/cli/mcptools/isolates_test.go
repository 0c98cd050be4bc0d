package mcptools

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

func TestToolsAreDescribedForTheSessionsTemplate(t *testing.T) {
	handler := NewHandler()
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := handler.Serve(w, r, "key", nil); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
		}
	}))
	defer gateway.Close()
	for _, c := range []struct{ query, has, lacks string }{
		{"template=isolate-js", "javascript (the default)", "python (the default)"},
		{"template=isolate-js&session=a", "have no Linux", "sudo"},
		{"template=isolate-python", "a subset of Python", "pandas"},
		{"template=base", "pandas", "isolate has"},
		{"session=a", "sudo", "have no Linux"},
	} {
		transport := &mcp.StreamableClientTransport{Endpoint: gateway.URL + "?" + c.query, DisableStandaloneSSE: true}
		session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil)
		if err != nil {
			t.Fatal(err)
		}
		tools, err := session.ListTools(t.Context(), nil)
		if err != nil {
			t.Fatal(err)
		}
		said, _ := json.Marshal([]any{session.InitializeResult().Instructions, tools})
		if !strings.Contains(string(said), c.has) || strings.Contains(string(said), c.lacks) {
			t.Errorf("with %s it has to say %q and not %q, and says %s", c.query, c.has, c.lacks, said)
		}
	}
}
