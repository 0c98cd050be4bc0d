package proxy

import (
	"context"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/coder/websocket"

	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/region/transport/bulk"
)

// keepAliveEvery is shorter than proxies let a connection be quiet.
const keepAliveEvery = 20 * time.Second

// serveTCP answers api.TCPPath for a sandbox's owner. It joins a WebSocket, which any proxy
// passes, to a tunnel. Only the client and the guest read what they carry.
func (p *Proxy) serveTCP(w http.ResponseWriter, r *http.Request, id string) *api.Error {
	if !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		return httpx.BadRequest("%s takes a WebSocket; a proxy on the way has to pass the Upgrade header", api.TCPPath)
	}
	if _, _, refusal := api.ParseTCPQuery(r.URL.Query()); refusal != nil {
		return refusal
	}
	far, refusal := p.dial(r.Context(), id, api.TCPPath+"?"+r.URL.RawQuery)
	if refusal != nil {
		return refusal
	}
	defer far.Close()
	socket, err := websocket.Accept(w, r, nil)
	if err != nil {
		return nil // it has answered
	}
	ctx, cut := context.WithCancelCause(r.Context())
	defer cut(nil)
	far.node.WatchTunnel(ctx, far.Conn, cut)
	context.AfterFunc(ctx, func() { far.Close() })

	near := websocket.NetConn(ctx, socket, websocket.MessageBinary)
	defer near.Close()
	go keepAlive(ctx, near, cut)
	go func() {
		// If it is far that has stopped reading, its answer may still be on the way.
		_, _ = bulk.Copy(far, near)
		_, _ = io.Copy(io.Discard, near)
		cut(nil)
	}()
	_, _ = bulk.Copy(near, far)
	return nil
}

// keepAlive sends empty messages. A ping would need an answer, which has to wait behind the
// client's data for as long as a server does not read that.
func keepAlive(ctx context.Context, near io.Writer, cut context.CancelCauseFunc) {
	ticker := time.NewTicker(keepAliveEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if _, err := near.Write(nil); err != nil {
				cut(err)
			}
		}
	}
}
