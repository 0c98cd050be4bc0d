package skerry

import (
	"context"
	"errors"
	"net/http"

	"github.com/coder/websocket"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/api/tcpstream"
)

// A Conn is a net.Conn that also has CloseWrite. If it is cut, as by a pause, Read returns an
// error and not io.EOF. A deadline that passes during a Read or a Write closes it.
type Conn = tcpstream.Conn

// Dial connects to a TCP port of the sandbox, whether or not its ports are public, and also if
// the server is bound only to localhost. ctx bounds only the dial.
func (s *Sandbox) Dial(ctx context.Context, port int) (*Conn, error) {
	return s.DialHost(ctx, "", port)
}

// DialHost connects to any host as a program in the sandbox would, under its network policy.
func (s *Sandbox) DialHost(ctx context.Context, host string, port int) (*Conn, error) {
	address := s.client.url + api.TCPPath + "?" + api.TCPQuery(host, port).Encode()
	options := &websocket.DialOptions{HTTPClient: &http.Client{Transport: guestTransport{s.guest()}}}
	socket, _, err := websocket.Dial(ctx, address, options) //nolint:bodyclose // the socket has the body
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return nil, refusal
	}
	if err != nil {
		return nil, err
	}
	return tcpstream.New(websocket.NetConn(context.Background(), socket, websocket.MessageBinary)), nil
}

// A guestTransport gives a handshake the headers and the errors of any other call.
type guestTransport struct{ guest guest }

func (t guestTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	return t.guest.Do(r.Clone(r.Context()))
}
