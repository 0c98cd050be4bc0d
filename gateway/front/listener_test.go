package front

import (
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/pires/go-proxyproto"
	"golang.org/x/net/http2"
)

var loopback = []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}

// blocking keeps requests for /wait under way until released.
func blocking(release chan struct{}) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/upgrade":
			upgrade(w, r)
			return
		case "/wait":
			say(w, "begun, ")
			select {
			case <-release:
			case <-r.Context().Done():
			}
		}
		hello(w, r)
	}
}

// admits reports whether a new connection is served.
func (s *site) admits() bool {
	client := s.newClient()
	defer client.CloseIdleConnections()
	resp, err := client.Post(s.url("/"), "", nil)
	if err == nil {
		resp.Body.Close()
	}
	return err == nil
}

func TestIdleConnectionsMakeRoomAndBusyOnesDoNot(t *testing.T) {
	each(t, func(t *testing.T, p protocol) {
		release := make(chan struct{})
		s := start(t, p, Config{Limits: Limits{Connections: 2, Header: 2 * maxWait}}, blocking(release))
		first := s.stream("/wait")
		idle := s.dialTCP()
		s.client = s.newClient()
		second := s.stream("/wait")
		s.wantClosed(idle)
		s.equal(s.admits(), false)
		close(release)
		s.equal(s.rest(first)+s.rest(second), "begun, hellobegun, hello")
		s.eventually("there is room again", s.admits)
	})
}

func TestOneClientCannotTakeAllConnections(t *testing.T) {
	t.Parallel()
	limits := Limits{ClientConnections: 2, Header: 2 * maxWait}
	s := start(t, plain, Config{Limits: limits}, hello)
	first := s.dialTCP()
	s.dialTCP()
	s.equal(s.admits(), false)

	other, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}).Dial("tcp", s.address)
	s.check(err)
	defer other.Close()
	fmt.Fprint(other, "GET / HTTP/1.0\r\n\r\n")
	s.equal(strings.HasSuffix(s.rest(other), "hello"), true)
	first.Close()
	s.eventually("it has room again", s.admits)

	s = start(t, plain, Config{Limits: limits, Proxies: loopback}, hello)
	s.dialTCP()
	s.dialTCP()
	s.equal(s.admits(), true)
}

func TestStreamsAreLimited(t *testing.T) {
	t.Parallel()
	s := start(t, h2, Config{Limits: Limits{Streams: 2}}, blocking(nil))
	_, frames := s.dialH2(1<<16, true)
	frame, err := frames.ReadFrame()
	s.check(err)
	most, _ := frame.(*http2.SettingsFrame).Value(http2.SettingMaxConcurrentStreams)
	s.equal(most, uint32(2))
	for range 3 {
		s.stream("/wait")
	}
	s.equal(s.dials.Load(), int32(2))
}

func TestProxyProtocolIsBelievedOnlyFromBalancers(t *testing.T) {
	t.Parallel()
	const request = "GET / HTTP/1.0\r\n\r\n"
	peer := func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "from ", r.RemoteAddr) }
	behind := start(t, plain, Config{Balancers: loopback, Limits: Limits{Header: bound}}, peer)
	direct := start(t, plain, Config{}, peer)
	silent := behind.dialTCP() // it delays no other
	for _, version := range []byte{1, 2} {
		client := &net.TCPAddr{IP: net.IPv4(192, 0, 2, 7), Port: 4000}
		header, err := proxyproto.HeaderProxyFromAddrs(version, client, silent.RemoteAddr()).Format()
		behind.check(err)
		behind.equal(strings.HasSuffix(behind.rest(behind.dial(string(header)+request)), "from 192.0.2.7:4000"), true)
		direct.equal(strings.Contains(direct.wantClosed(direct.dial(string(header)+request)), "from"), false)
	}
	behind.equal(strings.Contains(behind.wantClosed(behind.dial(request)), "from"), false)
	behind.wantClosed(silent)
}

// logLines gets one for each record.
type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func TestTheLogExplainsTLSAtAPlainPort(t *testing.T) {
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	lines := make(logLines, 100)
	warnings := slog.New(slog.NewTextHandler(lines, &slog.HandlerOptions{Level: slog.LevelWarn}))
	cfg := Config{Handler: http.HandlerFunc(hello), Logger: warnings}
	go func() { _ = Serve(t.Context(), socket, cfg) }()

	if resp, err := (&http.Client{Timeout: maxWait}).Get("https://" + socket.Addr().String()); err == nil {
		resp.Body.Close()
		t.Fatal("it has spoken TLS")
	}
	if len(lines) != 1 || !strings.Contains(<-lines, "E2B_SANDBOX_URL") {
		t.Error("the log does not say what to set")
	}
}
