package mcptools

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

const (
	sessionHeader = "Mcp-Session-Id"
	maxNameBytes  = 128
	bodyTimeout   = time.Minute
)

// A Handler serves MCP's streamable HTTP. It has no sessions to lose: a session's ID only
// labels sandboxes, so a client can go from one Handler to another at any time.
type Handler struct {
	protocol http.Handler
	defaults *lru.Cache[string, string]
	calls    calls
}

// NewHandler returns one for any number of tenants.
func NewHandler() *Handler {
	server := newServer()
	server.AddReceivingMiddleware(describeIsolates, describeSessionless)
	options := &mcp.StreamableHTTPOptions{
		Stateless:           true,
		MaxRequestBodyBytes: maxMessageBytes,
		// A key guards against rebinding, and a TLS proxy on this host has to get through.
		DisableLocalhostProtection: true,
	}
	protocol := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, options)
	return &Handler{defaults: newDefaults(), protocol: protocol}
}

// Serve answers a POST or a DELETE from whoever has key. gateway carries the tools' calls.
func (h *Handler) Serve(w http.ResponseWriter, r *http.Request, key string, gateway http.RoundTripper) error {
	name, id := r.URL.Query().Get("session"), r.Header.Get(sessionHeader)
	idle, _ := time.ParseDuration(cmp.Or(r.URL.Query().Get("idle"), DefaultIdle.String())) // zero if it is none
	if err := checkIdle(idle); err != nil {
		return api.Errorf(http.StatusBadRequest, "%v", err)
	}
	timeline := cmp.Or(r.URL.Query().Get("timeline"), "on")
	hasTimeline, err := api.HasTimeline(map[string]string{api.MetadataTimeline: timeline})
	if err != nil {
		return api.Errorf(http.StatusBadRequest, "timeline must be on or off")
	}
	if max(len(name), len(id)) > maxNameBytes {
		return api.Errorf(http.StatusBadRequest, "a session's name or ID has at most %d bytes", maxNameBytes)
	}
	s := &session{
		client: skerry.New("http://gateway", key, skerry.WithTransport(gateway),
			skerry.WithMaxReplyBytes(maxMessageBytes)),
		label:       digest(key, cmp.Or(name, id, rand.Text())),
		sessionless: name == "" && id == "",
		defaults:    h.defaults,
		create:      skerry.CreateOptions{Template: r.URL.Query().Get("template"), Timeout: idle, Timeline: hasTimeline},
	}
	if r.Method == http.MethodPost {
		return h.post(w, r, &caller{session: s})
	}
	if id == "" {
		return api.Errorf(http.StatusBadRequest, "name the session to end in the %s header", sessionHeader)
	}
	if name == "" { // a named one is there for the next connection
		if err := s.end(r.Context()); err != nil {
			return err
		}
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func (h *Handler) post(w http.ResponseWriter, r *http.Request, c *caller) error {
	request, err := peek(w, r)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	c.left = ctx
	switch id := r.Header.Get(sessionHeader); {
	case request == nil:
	case request.Method == "initialize":
		w.Header().Set(sessionHeader, rand.Text())
	case id == "": // such a client cancels by hanging up
	case request.Method == "notifications/cancelled":
		h.calls.cancel(ctx, c.session, id, request)
	case request.Method == "tools/call":
		c.cancelMark = markOf(c.session, id, request.ID)
		defer h.calls.add(c.cancelMark, cancel)()
	}
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(maxCallTime + 2*overhead))
	h.protocol.ServeHTTP(w, r.WithContext(withCaller(r.Context(), c)))
	return nil
}

// peek returns the request or notification in r's body, if it is one, and leaves the body to be read again.
func peek(w http.ResponseWriter, r *http.Request) (*jsonrpc.Request, error) {
	conn := http.NewResponseController(w)
	_ = conn.SetReadDeadline(time.Now().Add(bodyTimeout))
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxMessageBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, api.Errorf(http.StatusRequestEntityTooLarge, "a message has at most %d MiB; write a large file in parts",
			maxMessageBytes>>20)
	}
	if err != nil {
		return nil, api.Errorf(http.StatusBadRequest, "reading the request body: %v", err)
	}
	_ = conn.SetReadDeadline(time.Time{}) // or it would cancel a long call
	r.Body = io.NopCloser(bytes.NewReader(body))
	message, err := jsonrpc.DecodeMessage(body)
	if err != nil { // a batch too, which would count as one request against a tenant's rate
		return nil, api.Errorf(http.StatusBadRequest, "the body has to be one JSON-RPC message")
	}
	request, _ := message.(*jsonrpc.Request)
	return request, nil
}
