package jupyter

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"net"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"skerry.dev/skerry/node/guest/interp/zmtp"
)

// The kernel's sockets. The client has no use for the heartbeat.
const (
	shell = iota
	iopub
	stdin
	control
	heartbeat
)

const (
	host         = "127.0.0.1"
	dialInterval = 20 * time.Millisecond
	// probeInterval is how long a message that is due may take before the kernel
	// is asked for another.
	probeInterval = 500 * time.Millisecond
)

// A Client talks to one kernel, over TCP since not every kernel can do otherwise.
// Interrupt and Close may be called while another method runs.
type Client struct {
	key, session string
	ports        [heartbeat + 1]int
	limit        int
	sockets      [heartbeat]*zmtp.Conn

	life     context.Context
	end      context.CancelCauseFunc
	listener atomic.Pointer[listener] // nil between requests
	stray    func(*Message)
}

type listener struct {
	messages chan *Message
	gone     chan struct{}
}

// NewClient chooses the ports and the key for a kernel that is yet to start.
// The limit is in bytes a message.
func NewClient(limit int) (*Client, error) {
	c := &Client{key: rand.Text(), session: rand.Text(), limit: limit}
	for i := range c.ports {
		l, err := net.Listen("tcp", host+":0")
		if err != nil {
			return nil, err
		}
		defer l.Close()
		c.ports[i] = l.Addr().(*net.TCPAddr).Port
	}
	c.life, c.end = context.WithCancelCause(context.Background())
	return c, nil
}

// ConnectionFile returns what the kernel has to be started with.
func (c *Client) ConnectionFile() ([]byte, error) {
	return json.Marshal(map[string]any{
		"transport": "tcp", "ip": host, "key": c.key, "signature_scheme": "hmac-sha256",
		"shell_port": c.ports[shell], "iopub_port": c.ports[iopub], "stdin_port": c.ports[stdin],
		"control_port": c.ports[control], "hb_port": c.ports[heartbeat],
	})
}

// Close makes every method return.
func (c *Client) Close() error {
	c.end(net.ErrClosed)
	return nil
}

// Connect waits until the kernel is ready, or the client is closed. From then on stray is given
// the messages that belong to no running request, from any goroutine.
func (c *Client) Connect(stray func(*Message)) error {
	c.stray = stray
	for i := range c.sockets {
		conn, err := c.dial(c.ports[i])
		if err != nil {
			return err
		}
		context.AfterFunc(c.life, func() { conn.Close() })
		kind := zmtp.Dealer
		if i == iopub {
			kind = zmtp.Subscriber
		}
		if c.sockets[i], err = zmtp.Open(conn, kind, c.session, c.limit); err != nil {
			return err
		}
	}
	for _, socket := range c.sockets {
		go c.read(socket)
	}

	// What the kernel publishes is lost until it has seen our subscription.
	l := c.listen()
	defer c.stopListening(l)
	probe := rand.Text()
	for {
		if err := c.probe(probe); err != nil {
			return err
		}
		if err := c.awaitIdle(l, probe); !errors.Is(err, errSilent) {
			return err
		}
	}
}

// awaitIdle returns once the kernel has published that it is done with a request.
func (c *Client) awaitIdle(l *listener, request string) error {
	for {
		m, err := c.next(l, time.After(probeInterval))
		if err != nil || m.isIdleAfter(request) {
			return err
		}
	}
}

func (c *Client) dial(port int) (net.Conn, error) {
	dialer := net.Dialer{KeepAlive: -1} // an idle context has no timers
	for {
		conn, err := dialer.DialContext(c.life, "tcp", net.JoinHostPort(host, strconv.Itoa(port)))
		if !errors.Is(err, syscall.ECONNREFUSED) {
			return conn, err
		}
		time.Sleep(dialInterval)
	}
}

// Execute runs code, and returns the kernel's reply. It passes what the kernel
// publishes meanwhile to each, which may block. Silent code leaves no history.
func (c *Client) Execute(code string, silent bool, each func(*Message)) (reply *Message, _ error) {
	l := c.listen()
	defer c.stopListening(l)
	id := rand.Text()
	probe := id + "-probe"
	err := c.send(shell, id, "execute_request", nil, map[string]any{
		"code": code, "silent": silent, "store_history": !silent,
		"user_expressions": struct{}{}, "allow_stdin": false, "stop_on_error": false,
	})
	for idle := false; err == nil && (reply == nil || !idle); {
		// A kernel drops what it publishes when we fall behind, which may include
		// the end. Its answer to a later request then marks that.
		var overdue <-chan time.Time
		if reply != nil {
			overdue = time.After(probeInterval)
		}
		var m *Message
		m, err = c.next(l, overdue)
		switch {
		case errors.Is(err, errSilent):
			err = c.probe(probe)
		case err != nil:
		case m.isIdleAfter(id), m.isIdleAfter(probe):
			idle = true
		case m.Type == "input_request": // some ask although they may not
			err = c.send(stdin, rand.Text(), "input_reply", m.header, map[string]any{"value": ""})
		case m.parent != id:
			c.stray(m)
		case m.Type == "execute_reply":
			reply = m
		default:
			each(m)
		}
	}
	return reply, err
}

// Interrupt is for kernels whose InterruptMode is "message".
func (c *Client) Interrupt() error {
	return c.send(control, rand.Text(), "interrupt_request", nil, map[string]any{})
}

func (c *Client) probe(id string) error {
	return c.send(shell, id, "kernel_info_request", nil, map[string]any{})
}

func (m *Message) isIdleAfter(request string) bool {
	return m.parent == request && m.Type == "status" && m.State == "idle"
}

func (c *Client) send(socket int, id, kind string, parent json.RawMessage, content map[string]any) error {
	frames, err := c.encode(id, kind, parent, content)
	if err != nil {
		return err
	}
	return c.sockets[socket].Send(frames...)
}

func (c *Client) listen() *listener {
	l := &listener{make(chan *Message), make(chan struct{})}
	c.listener.Store(l)
	return l
}

func (c *Client) stopListening(l *listener) {
	c.listener.Store(nil)
	close(l.gone)
}

var errSilent = errors.New("the kernel has sent nothing")

// next returns errSilent if the timeout comes first.
func (c *Client) next(l *listener, timeout <-chan time.Time) (*Message, error) {
	select {
	case m := <-l.messages:
		return m, nil
	case <-timeout:
		return nil, errSilent
	case <-c.life.Done():
		return nil, context.Cause(c.life)
	}
}

func (c *Client) read(socket *zmtp.Conn) {
	for {
		frames, err := socket.Receive()
		if err != nil {
			c.end(err)
			return
		}
		if m := c.decode(frames); m != nil && !c.listener.Load().takes(m) {
			c.stray(m)
		}
	}
}

func (l *listener) takes(m *Message) bool {
	if l == nil {
		return false
	}
	select {
	case l.messages <- m:
		return true
	case <-l.gone:
		return false
	}
}
