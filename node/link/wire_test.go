package link

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"time"
)

// dialScripted opens a stream to a guest that answers each hello with reply.
func dialScripted(t *testing.T, reply []byte) (net.Conn, error) {
	l := listen(t)
	go func() {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		_, _ = conn.Write(reply)
		_, _ = io.Copy(io.Discard, conn)
	}()
	d := NewDialer(func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", l.Addr().String())
	})
	t.Cleanup(func() { d.Close() })
	return d.DialContext(t.Context())
}

func encodeWelcome(w welcome) []byte {
	var b bytes.Buffer
	_ = writeHandshake(&b, w)
	return b.Bytes()
}

func encodeHeader(h header) []byte {
	b := make([]byte, headerSize)
	h.put(b)
	return b
}

func TestBadWelcomes(t *testing.T) {
	for name, c := range map[string]struct {
		reply []byte
		want  error
	}{
		"other version":  {[]byte(magic + "\x00\x09"), ErrVersion},
		"other protocol": {[]byte("HTTP/1.1 400 Bad Request\r\n"), errProtocol},
		"unknown status": {encodeWelcome(welcome{Status: 200}), errProtocol},
		"unsent offset":  {encodeWelcome(welcome{Received: 1}), ErrBroken},
	} {
		if _, err := dialScripted(t, c.reply); !errors.Is(err, c.want) {
			t.Errorf("%s: error is %v, want %v", name, err, c.want)
		}
	}
}

func TestBadFramesBreakTheStream(t *testing.T) {
	full := append(encodeHeader(header{kind: frameData, length: maxPayload}), make([]byte, maxPayload)...)
	for name, frames := range map[string][]byte{
		"unknown kind":        encodeHeader(header{kind: 9}),
		"oversized":           encodeHeader(header{kind: frameData, length: maxPayload + 1}),
		"close with payload":  encodeHeader(header{kind: frameClose, length: 1}),
		"ack of unsent bytes": encodeHeader(header{kind: frameData, consumed: 1 << 63}),
		"beyond the window":   bytes.Repeat(full, window/maxPayload+1),
	} {
		t.Run(name, func(t *testing.T) {
			conn, err := dialScripted(t, append(encodeWelcome(welcome{}), frames...))
			if err != nil {
				t.Fatal(err)
			}
			eventually(t, "the stream breaks", func() bool {
				_, err := conn.Write(nil)
				return errors.Is(err, errProtocol)
			})
			wantBroken(t, conn)
		})
	}
}

func TestListenerTellsItsVersion(t *testing.T) {
	conn, err := newRig(t, time.Minute).dialTransport(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_, _ = conn.Write([]byte(magic + "\x00\x09"))
	var w welcome
	if err := readHandshake(conn, &w); err != nil || w.Status != statusRejected {
		t.Errorf("got %+v, error %v", w, err)
	}
}
