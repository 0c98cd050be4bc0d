// Package sniff finds the host names in what a guest sends, and changes none of it.
// The standard library does the parsing.
package sniff

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"skerry.dev/skerry/proto/networkpb"
)

const (
	// maxHead bounds a ClientHello, or the headers of a request.
	maxHead = 64 << 10
	// guessTimeout is for first bytes that may or may not become TLS or HTTP.
	guessTimeout = time.Second
	headTimeout  = 30 * time.Second
)

// A Protocol is named as in the egress log.
type Protocol string

// The protocols.
const (
	Opaque Protocol = "tcp"
	TLS    Protocol = "tls"
	HTTP   Protocol = "http"
)

// An Opening is what a connection's first bytes say.
type Opening struct {
	Protocol Protocol
	// Name is a valid host name, or empty.
	Name string
	// ALPN lists the protocols that a TLS client offers.
	ALPN []string
	// Silent says that the guest has sent nothing.
	Silent bool
}

// A Stream is a guest's connection. Reading it gives what Open has looked at too.
type Stream struct {
	net.Conn
	buffered []byte // received, and not yet passed on
	err      error  // how the connection ended, after that
}

// New reads nothing yet.
func New(conn net.Conn) *Stream { return &Stream{Conn: conn} }

func (s *Stream) Read(p []byte) (int, error) {
	if len(s.buffered) > 0 {
		n := copy(p, s.buffered)
		s.buffered = s.buffered[n:]
		return n, nil
	}
	if s.err != nil {
		return 0, s.err
	}
	return s.Conn.Read(p)
}

// receive adds up to n bytes to what is buffered.
func (s *Stream) receive(n int) error {
	if s.err != nil {
		return s.err
	}
	s.buffered = slices.Grow(s.buffered, n)
	n, err := s.Conn.Read(s.buffered[len(s.buffered):][:n])
	s.buffered = s.buffered[:len(s.buffered)+n]
	if err != nil {
		if timeout, ok := errors.AsType[net.Error](err); !ok || !timeout.Timeout() {
			s.err = err // a reset is reported only once, and must not become a clean end
		}
	}
	if n > 0 {
		return nil
	}
	return err
}

// A peeker reads a stream from its start, and leaves it all buffered.
type peeker struct {
	*Stream
	offset int
}

var errLongHead = errors.New("the head is too long")

func (p *peeker) Read(into []byte) (int, error) {
	if p.offset >= maxHead {
		return 0, errLongHead
	}
	if p.offset == len(p.buffered) {
		if err := p.receive(4 << 10); err != nil {
			return 0, err
		}
	}
	n := copy(into, p.buffered[p.offset:])
	p.offset += n
	return n, nil
}

// Write keeps crypto/tls from answering.
func (*peeker) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }

// Open waits for as long as the guest says nothing.
func (s *Stream) Open() Opening {
	opening, _ := s.peek()
	return opening
}

// peek also returns the head of an HTTP request.
func (s *Stream) peek() (Opening, *http.Request) {
	if len(s.buffered) == 0 && s.receive(4<<10) != nil {
		return Opening{Protocol: Opaque, Silent: true}, nil
	}
	defer func() { _ = s.SetReadDeadline(time.Time{}) }()
	_ = s.SetReadDeadline(time.Now().Add(guessTimeout))
	protocol, sure := guess(s.buffered)
	for !sure && len(s.buffered) < maxHead && s.receive(4<<10) == nil {
		protocol, sure = guess(s.buffered)
	}
	_ = s.SetReadDeadline(time.Now().Add(headTimeout))
	switch protocol {
	case TLS:
		return s.peekHello(), nil
	case HTTP:
		if req, err := http.ReadRequest(bufio.NewReader(&peeker{Stream: s})); err == nil {
			return Opening{Protocol: HTTP, Name: HostOf(req)}, req
		}
		return Opening{Protocol: HTTP}, nil
	}
	return Opening{Protocol: Opaque}, nil
}

var (
	methods     = []string{"GET ", "HEAD ", "POST ", "PUT ", "PATCH ", "DELETE ", "OPTIONS ", "CONNECT ", "TRACE "}
	requestLine = regexp.MustCompile(`^[\r\n]*[A-Za-z-]+ +[^ \n]+ +HTTP/[0-9.]+\r?\n`)
)

// guess is sure once more bytes cannot change the answer. Other protocols must not
// be kept waiting, so only a common method is waited for.
func guess(first []byte) (_ Protocol, sure bool) {
	const handshake, version = 0x16, 3
	switch {
	case first[0] == handshake && len(first) == 1:
		return Opaque, false
	case first[0] == handshake && first[1] == version:
		return TLS, true
	case requestLine.Match(first):
		return HTTP, true
	}
	return Opaque, bytes.IndexByte(first, '\n') >= 0 || !slices.ContainsFunc(methods, func(method string) bool {
		n := min(len(method), len(first))
		return method[:n] == string(first[:n])
	})
}

func (s *Stream) peekHello() Opening {
	opening := Opening{Protocol: TLS}
	config := &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		opening.Name, _ = networkpb.HostName(hello.ServerName)
		opening.ALPN = hello.SupportedProtos
		return nil, io.EOF
	}}
	_ = tls.Server(&peeker{Stream: s}, config).Handshake() // always fails
	return opening
}

// HostOf returns the name that a request is for, or "" if that is an address or invalid.
func HostOf(req *http.Request) string {
	host, port, _ := strings.Cut(req.Host, ":")
	if strings.Trim(port, "0123456789") != "" { // a server might find another name in it
		return ""
	}
	name, _ := networkpb.HostName(host)
	return name
}
