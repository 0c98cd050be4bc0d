package sniff

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"
)

// A script is a connection that gives its bytes in pieces, and takes what is written.
type script struct {
	net.Conn
	data    []byte
	piece   int
	written bytes.Buffer
}

func (s *script) Read(p []byte) (int, error) {
	if len(s.data) == 0 {
		return 0, io.EOF
	}
	n := copy(p, s.data[:min(s.piece, len(s.data))])
	s.data = s.data[n:]
	return n, nil
}

func (s *script) Write(p []byte) (int, error)   { return s.written.Write(p) }
func (*script) SetReadDeadline(time.Time) error { return nil }

func hello(name string) string {
	conn := &script{}
	_ = tls.Client(conn, &tls.Config{ServerName: name, NextProtos: []string{"h2"}}).Handshake()
	return conn.written.String()
}

const (
	getA    = "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n"
	getB    = "GET / HTTP/1.1\r\nHost: b.test\r\n\r\n"
	postA   = "POST / HTTP/1.1\r\nHost: a.test\r\n"
	upgrade = "GET / HTTP/1.1\r\nHost: a.test\r\nUpgrade: websocket\r\n\r\n"
)

var openings = map[string]string{
	hello("A.test"): "tls a.test [h2]", hello("192.0.2.1"): "tls  [h2]", hello("a.test")[:100]: "tls  []",
	getA: "http a.test []", "GET / HTTP/1.1\r\nhost:A.TEST.:8080\r\n\r\n": "http a.test []",
	"GET http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n":       "http b.test []",
	"GET / HTTP/1.1\r\nHost: a.test\r\nHost: b.test\r\n\r\n":    "http  []",
	"GET / HTTP/1.1\r\nHost: a.test:x@b.test\r\n\r\n":           "http  []",
	"GET / HTTP/1.1\r\nHost: 192.0.2.1\r\n\r\n":                 "http  []",
	postA + "X: " + strings.Repeat("x", 2*maxHead) + "\r\n\r\n": "http  []",
	"": "tcp  []", "SSH-2.0-x\r\n": "tcp  []", "GET key\r\n": "tcp  []", "\x16": "tcp  []",
	"0032git-upload-pack /x\x00": "tcp  []",
}

func TestOpen(t *testing.T) {
	for first, want := range openings {
		for _, piece := range []int{1, 7, 1 << 20} {
			o := New(&script{data: []byte(first), piece: piece}).Open()
			if got := fmt.Sprint(o.Protocol, " ", o.Name, " ", o.ALPN); got != want {
				t.Errorf("%.60q in pieces of %d: got %q, want %q", first, piece, got, want)
			}
		}
	}
}

var errOther = errors.New("another name")

// forward allows only a.test.
func forward(data []byte, piece int) (sent []byte, _ error) {
	var out bytes.Buffer
	err := New(&script{data: data, piece: piece}).Forward(&out, func(name string) error {
		if name != "a.test" {
			return errOther
		}
		return nil
	})
	return out.Bytes(), err
}

// Each has what is sent, and then what is not.
var streams = [][2]string{
	{getA + getA, getB},
	{postA + fmt.Sprintf("Content-Length: %d\r\n\r\n", len(getB)) + getB + getA, ""},
	{postA + "Content-Length: 100000\r\n\r\n" + strings.Repeat("x", 100000), getB},
	{postA + "Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nTrailer: x\r\n\r\n", getB},
	{postA + "Content-Length: 9\r\n\r\ncut", ""},
	{getA, "\r\n" + getB},
	{getA, "\x81\x00"},
	{upgrade + "\x81\x00" + getB, ""},
	{upgrade, getB},
}

func TestForward(t *testing.T) {
	for _, c := range streams {
		for _, piece := range []int{1, 7, 1 << 20} {
			if sent, err := forward([]byte(c[0]+c[1]), piece); string(sent) != c[0] || (err != nil) != (c[1] != "") {
				t.Errorf("%.150q in pieces of %d: sent %.150q, %v", c, piece, sent, err)
			}
		}
	}
}

func FuzzOpen(f *testing.F) {
	for first := range openings {
		f.Add([]byte(first[:min(len(first), 4096)]), uint8(6))
	}
	f.Fuzz(func(t *testing.T, data []byte, piece uint8) {
		conn := &script{data: data, piece: int(piece) + 1}
		stream := New(conn)
		opening := stream.Open()
		if all, err := io.ReadAll(stream); err != nil || !bytes.Equal(all, data) || conn.written.Len() > 0 {
			t.Errorf("after %+v, the stream gave %q, %v, and sent %q", opening, all, err, &conn.written)
		}
	})
}

func FuzzForward(f *testing.F) {
	for _, c := range streams {
		f.Add([]byte((c[0] + c[1])[:min(len(c[0]+c[1]), 4096)]), uint8(6))
	}
	f.Fuzz(func(t *testing.T, data []byte, piece uint8) {
		sent, err := forward(data, int(piece)+1)
		if !bytes.HasPrefix(data, sent) || err == nil && len(sent) != len(data) {
			t.Fatalf("sent %q, %v", sent, err)
		}
		// No server that reads what was sent may find a request for another name.
		for server := bufio.NewReader(bytes.NewReader(sent)); ; {
			req, err := http.ReadRequest(server)
			if err != nil {
				return
			}
			if HostOf(req) != "a.test" {
				t.Fatalf("sent a request for %q in %q", req.Host, sent)
			}
			if _, err := io.Copy(io.Discard, req.Body); err != nil || req.Header.Get("Upgrade") != "" {
				return
			}
		}
	})
}
