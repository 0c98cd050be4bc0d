package front

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

var tight = Config{Limits: Limits{Header: 2 * bound, Stall: bound, Idle: 2 * bound}}

// dialH2 opens stream 1 for a GET, with a window of that size.
func (s *site) dialH2(window uint32, whole bool) (net.Conn, *http2.Framer) {
	conn := s.dial(http2.ClientPreface)
	frames := http2.NewFramer(conn, conn)
	s.check(frames.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: window}))
	s.check(frames.WriteWindowUpdate(0, 1<<30))
	var block bytes.Buffer
	for _, field := range [][2]string{{":method", "GET"}, {":scheme", "https"}, {":authority", "a"}, {":path", "/"}} {
		s.check(hpack.NewEncoder(&block).WriteField(hpack.HeaderField{Name: field[0], Value: field[1]}))
	}
	s.check(frames.WriteHeaders(http2.HeadersFrameParam{
		StreamID:      1,
		BlockFragment: block.Bytes(),
		EndStream:     true,
		EndHeaders:    whole,
	}))
	return conn, frames
}

func TestSilentClientsAreClosed(t *testing.T) {
	each(t, func(t *testing.T, p protocol) {
		s := start(t, p, tight, hello)
		conns := []net.Conn{s.dialTCP(), s.dial("")} // before a handshake, and after
		if p == h2 {
			unfinished, _ := s.dialH2(1<<16, false)
			idle, _ := s.dialH2(1<<16, true)
			conns = append(conns, unfinished, idle)
		} else {
			conns = append(conns, s.dial("GET / HTTP/1.1\r\nHost: a\r\nX: "), s.dial("GET / HTTP/1.1\r\nHost: a\r\n\r\n"))
		}
		for i, conn := range conns {
			s.equal(strings.Contains(s.wantClosed(conn), "hello"), i == 3)
		}
	})
}

func TestStalledBodyIsCut(t *testing.T) {
	each(t, func(t *testing.T, p protocol) {
		s := start(t, p, tight, func(w http.ResponseWriter, r *http.Request) {
			text, err := io.ReadAll(r.Body)
			fmt.Fprint(w, string(text), " ", errors.Is(err, os.ErrDeadlineExceeded))
		})
		s.equal(s.fetch("/", neverEnding(t, "begun")), "begun true")
	})
}

// On HTTP/1 the rest of a body stands before the next request, so net/http waits for it.
func TestUnreadBodyIsNotWaitedFor(t *testing.T) {
	t.Parallel()
	handled := make(chan string, 100)
	cfg := Config{Limits: Limits{Header: bound, Stall: bound}}
	s := start(t, plain, cfg, func(w http.ResponseWriter, r *http.Request) {
		handled <- r.URL.Path
		if strings.Contains(r.URL.Path, "duplex") {
			_ = http.NewResponseController(w).EnableFullDuplex()
		}
		if strings.Contains(r.URL.Path, "reading") { // as a transport does
			go func() { _, _ = io.Copy(io.Discard, r.Body) }()
			time.Sleep(50 * time.Millisecond)
		}
		if strings.Contains(r.URL.Path, "flush") {
			say(w, "hello")
		} else if strings.Contains(r.URL.Path, "abort") {
			panic(http.ErrAbortHandler)
		}
	})
	var conns []net.Conn
	for _, path := range []string{"/", "/flush", "/abort", "/duplex", "/duplex/reading", "/duplex/reading/abort"} {
		conns = append(conns, s.dial("POST "+path+" HTTP/1.1\r\nHost: a\r\nContent-Length: 1000\r\n\r\nbegun"))
	}
	time.Sleep(quiet)
	for _, conn := range conns {
		_, _ = io.WriteString(conn, "GET /part-of-a-body HTTP/1.1\r\nHost: a\r\n\r\n")
	}
	for _, conn := range conns {
		s.wantClosed(conn)
	}
	s.equal(len(handled), len(conns))

	var whole string // these keep their connection
	for _, path := range []string{"/", "/duplex", "/flush", "/"} {
		whole += "POST " + path + " HTTP/1.1\r\nHost: a\r\nContent-Length: 8\r\n\r\nunwanted"
	}
	s.equal(strings.Count(s.rest(s.dial(whole+"GET / HTTP/1.0\r\n\r\n")), "200 OK"), 5)
}

// flood writes until that fails.
func flood(failed chan struct{}) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var out io.Writer = w
		switch r.URL.Path {
		case "/hello":
			hello(w, r)
			return
		case "/upgrade":
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			out = conn
		}
		defer close(failed)
		for chunk := make([]byte, 32<<10); ; {
			if _, err := out.Write(chunk); err != nil {
				return
			}
		}
	}
}

func TestReaderThatStopsIsCut(t *testing.T) {
	each(t, func(t *testing.T, p protocol) {
		failed := make(chan struct{})
		s := start(t, p, Config{Limits: Limits{Stall: bound}}, flood(failed))
		answer := s.stream("/")
		s.await("the write fails", failed)
		if _, err := io.Copy(io.Discard, answer); err == nil {
			t.Error("the answer seemed whole")
		}
		s.equal(s.fetch("/hello", nil), "hello")
		if p == h2 { // only that stream was lost
			s.equal(s.dials.Load(), int32(1))
		}
	})
}

func TestSocketThatIsNotReadIsClosed(t *testing.T) {
	each(t, func(t *testing.T, p protocol) {
		failed := make(chan struct{})
		s := start(t, p, Config{Limits: Limits{Stall: bound}}, flood(failed))
		if p == h2 {
			s.dialH2(1<<30, true)
		} else {
			s.dial("GET /upgrade HTTP/1.1\r\nHost: a\r\n\r\n")
		}
		s.await("the write fails", failed)
	})
}

func TestEndOfAnAnswerIsNotHeldForever(t *testing.T) {
	t.Parallel()
	s := start(t, h2, Config{Limits: Limits{Stall: bound}}, hello)
	_, frames := s.dialH2(0, true)
	for {
		frame, err := frames.ReadFrame()
		s.check(err)
		if frame.Header().Type == http2.FrameRSTStream {
			return
		}
	}
}

func TestQuietAnswerGoesOn(t *testing.T) {
	each(t, func(t *testing.T, p protocol) {
		s := start(t, p, tight, func(w http.ResponseWriter, r *http.Request) {
			say(w, "before ")
			if r.Context().Err() == nil { // with its body unread
				time.Sleep(quiet)
			}
			fmt.Fprint(w, "after ", r.Context().Err())
		})
		s.equal(s.fetch("/", strings.NewReader("{}")), "before after <nil>")
	})
}

func echo(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/late" {
		time.Sleep(quiet)
	}
	text, err := io.ReadAll(r.Body)
	fmt.Fprint(w, len(text), " ", err)
}

func TestSlowBodyGoesOn(t *testing.T) {
	each(t, func(t *testing.T, p protocol) {
		s := start(t, p, tight, echo)
		s.equal(s.fetch("/", trickle(quiet/20, strings.Split(strings.Repeat("x", 20), "")...)), "20 <nil>")
	})
}

func TestBodyThatIsReadLateGoesOn(t *testing.T) {
	each(t, func(t *testing.T, p protocol) {
		s := start(t, p, tight, echo)
		s.equal(s.fetch("/late", bytes.NewReader(make([]byte, 4<<20))), "4194304 <nil>")
	})
}

func TestQuietDialogueGoesOn(t *testing.T) {
	each(t, func(t *testing.T, p protocol) {
		cfg := tight
		cfg.IsDialogue = func(*http.Request) bool { return true }
		s := start(t, p, cfg, echo)
		s.equal(s.fetch("/", io.MultiReader(strings.NewReader("a"), trickle(quiet, "b"))), "2 <nil>")
	})
}

func TestSlowReaderGoesOn(t *testing.T) {
	each(t, func(t *testing.T, p protocol) {
		const size, steps = 12 << 20, 60
		s := start(t, p, tight, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, size)) })
		answer := s.stream("/")
		for range steps {
			time.Sleep(quiet / steps)
			_, err := io.CopyN(io.Discard, answer, size/steps)
			s.check(err)
		}
		s.equal(len(s.rest(answer)), size%steps)
	})
}

// upgrade echoes a line.
func upgrade(w http.ResponseWriter, _ *http.Request) {
	conn, buffered, _ := http.NewResponseController(w).Hijack()
	defer conn.Close()
	_, _ = io.WriteString(conn, "upgraded\n")
	line, _ := buffered.ReadString('\n')
	_, _ = io.WriteString(conn, line)
}

func (s *site) upgraded() net.Conn {
	conn := s.dial("GET /upgrade HTTP/1.1\r\nHost: a\r\n\r\n")
	line, err := bufio.NewReader(conn).ReadString('\n')
	s.check(err)
	s.equal(line, "upgraded\n")
	return conn
}

func TestQuietUpgradeGoesOn(t *testing.T) {
	t.Parallel()
	s := start(t, secure, tight, upgrade)
	conn := s.upgraded()
	time.Sleep(quiet)
	fmt.Fprintln(conn, "still there")
	s.equal(s.rest(conn), "still there\n")
}

func TestBlockedUploadsLeaveRoomForOthers(t *testing.T) {
	t.Parallel()
	const blocked = 8
	arrived := make(chan struct{})
	s := start(t, h2, Config{}, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/blocked" {
			say(w, "")
			<-r.Context().Done()
		} else {
			echo(w, r)
		}
	})
	for range blocked {
		full := readerFunc(func([]byte) (int, error) { arrived <- struct{}{}; return 0, io.EOF })
		upload := io.MultiReader(bytes.NewReader(make([]byte, streamWindow)), full)
		s.open("/blocked", upload) //nolint:bodyclose // open sees to it
		s.await("a window is full", arrived)
	}
	s.equal(s.fetch("/", bytes.NewReader(make([]byte, 4<<20))), "4194304 <nil>")
	s.equal(s.dials.Load(), int32(1))
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
