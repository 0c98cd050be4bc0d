package graceful

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func serve(t *testing.T, handler http.HandlerFunc) (address string, stop func(grace time.Duration)) {
	server := &http.Server{Handler: handler}
	stopper := NewStopper(server)
	port, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { server.Close() })
	go server.Serve(port) //nolint:errcheck // ends when the port is closed
	return port.Addr().String(), func(grace time.Duration) {
		port.Close()
		stopper.Shutdown(t.Context(), grace)
		server.Close()
	}
}

func TestARequestThatCrossesTheRefusalIsNotActedOn(t *testing.T) {
	var acted atomic.Int32
	address, stop := serve(t, func(http.ResponseWriter, *http.Request) { acted.Add(1) })
	conn, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	answers := bufio.NewReader(conn)
	ask := func() int {
		_, _ = io.WriteString(conn, "POST / HTTP/1.1\r\nHost: node\r\nContent-Length: 0\r\n\r\n")
		resp, err := http.ReadResponse(answers, nil)
		if err != nil {
			t.Fatal(err)
		}
		resp.Body.Close()
		return resp.StatusCode
	}
	first := ask()
	var stopping sync.WaitGroup
	stopping.Go(func() { stop(time.Minute) })
	_, _ = answers.Peek(1) // it is on its way, and a distant client has not seen it yet
	second := ask()
	stopping.Wait()
	if first != http.StatusOK || second != http.StatusRequestTimeout || acted.Load() != 1 {
		t.Errorf("got %d and %d, and %d requests were acted on", first, second, acted.Load())
	}
}

// post sends a request that net/http cannot repeat by itself. It calls gotConn once a connection
// has been chosen, before anything is written to it.
func post(t *testing.T, transport Transport, address string, gotConn func(httptrace.GotConnInfo)) error {
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotConn: gotConn})
	body := io.NopCloser(strings.NewReader("once"))
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+address, body)
	if err != nil {
		return err
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

// A watchedConn says when it has been closed.
type watchedConn struct {
	net.Conn
	onClose func()
}

func (c watchedConn) Close() error {
	defer c.onClose()
	return c.Conn.Close()
}

// This fails if a Go release changes closedIdleText.
func TestARefusalJustBeforeTheRequestIsWrittenIsRecognised(t *testing.T) {
	var acted atomic.Int32
	address, stop := serve(t, func(http.ResponseWriter, *http.Request) { acted.Add(1) })
	closed := make(chan struct{})
	dial := func(_ context.Context, network, address string) (net.Conn, error) {
		conn, err := net.Dial(network, address)
		return watchedConn{conn, sync.OnceFunc(func() { close(closed) })}, err
	}
	transport := Transport{&http.Transport{DialContext: dial, MaxConnsPerHost: 1}}
	if err := post(t, transport, address, nil); err != nil {
		t.Fatal(err)
	}

	err := post(t, transport, address, func(httptrace.GotConnInfo) {
		stop(time.Minute)
		<-closed // net/http has read the refusal, so the request gets an error and no response
	})
	if !errors.Is(err, ErrStopping) || acted.Load() != 1 {
		t.Errorf("got %v, and %d requests were acted on", err, acted.Load())
	}
}

// postUntilRefused counts the requests that are answered.
func postUntilRefused(t *testing.T, transport Transport, address string, answered *atomic.Int32) {
	for {
		var reused bool // without TLS, a new connection may have been reset in the port's backlog
		err := post(t, transport, address, func(c httptrace.GotConnInfo) { reused = c.Reused })
		if err == nil {
			answered.Add(1)
			continue
		}
		if reused && !errors.Is(err, ErrStopping) {
			t.Errorf("a request may have been acted on: %v", err)
		}
		return
	}
}

func TestNoClientIsLeftInDoubt(t *testing.T) {
	for range 20 {
		var acted, answered atomic.Int32
		address, stop := serve(t, func(http.ResponseWriter, *http.Request) { acted.Add(1) })
		transport := Transport{&http.Transport{MaxIdleConnsPerHost: 8}}
		var clients sync.WaitGroup
		for range 4 {
			clients.Go(func() { postUntilRefused(t, transport, address, &answered) })
		}
		for answered.Load() < 40 && !t.Failed() {
			time.Sleep(time.Millisecond)
		}
		stop(time.Minute)
		clients.Wait()
		if acted.Load() != answered.Load() {
			t.Fatalf("%d requests were acted on, and %d answered", acted.Load(), answered.Load())
		}
	}
}

func TestARequestUnderWayHasItsGraceAndNoMore(t *testing.T) {
	for grace, finishes := range map[time.Duration]bool{time.Minute: true, time.Millisecond: false} {
		begun, finish := make(chan struct{}), make(chan struct{})
		address, stop := serve(t, func(_ http.ResponseWriter, r *http.Request) {
			close(begun)
			select {
			case <-finish:
			case <-r.Context().Done():
			}
		})
		var stopping sync.WaitGroup
		stopping.Go(func() {
			<-begun
			if finishes {
				time.AfterFunc(50*time.Millisecond, func() { close(finish) })
			}
			stop(grace)
		})
		resp, err := (&http.Client{Transport: Transport{&http.Transport{}}}).Get("http://" + address)
		if err == nil {
			resp.Body.Close()
		}
		stopping.Wait()
		if (err == nil) != finishes || errors.Is(err, ErrStopping) {
			t.Errorf("a grace of %s gave %v", grace, err)
		}
	}
}
