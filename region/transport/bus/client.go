package bus

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/ports"
)

const (
	reconnectWait   = 200 * time.Millisecond
	maxPendingCount = 8192
	maxPendingBytes = 32 << 20
	// A node pings each server once in so many of its reports, and waits for pingTimeout.
	reportsPerPing = 4
	pingTimeout    = 4 * time.Second
)

// A Handler is given one scheduler's commands one at a time, in order. It must
// not block, and calls reply once, then or later.
type Handler func(command *nodepb.Command, reply func(*nodepb.Reply))

// A Client is a node's end of the bus. It is not safe for concurrent use.
type Client struct {
	creds  *identity.Credentials
	handle Handler
	logger *slog.Logger
	conns  map[ports.Address]*nats.Conn
	// reportInterval is the time between the node's reports, or zero.
	reportInterval atomic.Int64
}

// Connect takes commands from the servers at the given addresses, whenever
// they are up, until Close.
func Connect(
	servers []ports.Address, creds *identity.Credentials, handle Handler, logger *slog.Logger,
) (*Client, error) {
	c := &Client{creds: creds, handle: handle, logger: logger, conns: map[ports.Address]*nats.Conn{}}
	if err := c.SetServers(servers); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// SetServers connects to the servers that are new. It disconnects from those that are not
// listed, and from any whose scheduler has been locked out.
func (c *Client) SetServers(servers []ports.Address) error {
	for address, conn := range c.conns {
		if !slices.Contains(servers, address) || c.isLockedOut(conn) {
			conn.Close()
			delete(c.conns, address)
		}
	}
	for _, address := range servers {
		if c.conns[address] == nil {
			if err := c.connect(address); err != nil {
				return fmt.Errorf("connecting to NATS at %s: %w", address, err)
			}
		}
	}
	return nil
}

func (c *Client) isLockedOut(conn *nats.Conn) bool {
	state, _ := conn.TLSConnectionState() // empty while it is not connected
	peer, err := identity.Peer(&state)
	return err == nil && c.creds.Lockout.Has(peer)
}
func (c *Client) connect(address ports.Address) error {
	closed := make(chan struct{})
	conn, err := nats.Connect("tls://"+address.String(),
		nats.Secure(c.creds.TLS(identity.ID{Role: identity.Scheduler, Region: c.creds.Region})),
		nats.RetryOnFailedConnect(true),
		nats.MaxReconnects(-1),
		nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(reconnectWait),
		nats.ReconnectJitter(reconnectWait/2, reconnectWait/2),
		nats.ReconnectBufSize(-1), // a late reply is of no use
		nats.ClosedHandler(func(*nats.Conn) { close(closed) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			c.logger.Warn("bus error", "server", address, "error", err)
		}))
	if err != nil {
		return err
	}
	if err := subscribe(conn, c.creds.Name, c.handle); err != nil {
		conn.Close()
		return err
	}
	c.conns[address] = conn
	go c.watch(conn, closed)
	return nil
}

// SetReportInterval makes pings less frequent in a large region, in step with the node's reports.
func (c *Client) SetReportInterval(d time.Duration) { c.reportInterval.Store(int64(d)) }

// watch reconnects when a server falls silent. NATS can do that itself, but only with pings at
// a fixed interval.
func (c *Client) watch(conn *nats.Conn, closed <-chan struct{}) {
	for {
		select {
		case <-closed:
			return
		case <-time.After(reportsPerPing * max(nodepb.ReportInterval, time.Duration(c.reportInterval.Load()))):
		}
		// The first ping may have timed out only because this process was starved.
		if conn.IsConnected() && isUnanswered(conn, pingTimeout) && isUnanswered(conn, pingTimeout/2) {
			_ = conn.ForceReconnect() // it may have been closed
		}
	}
}

func isUnanswered(conn *nats.Conn, timeout time.Duration) bool {
	return errors.Is(conn.FlushTimeout(timeout), nats.ErrTimeout)
}

func subscribe(conn *nats.Conn, node string, handle Handler) error {
	sub, err := conn.Subscribe(nodepb.Subject(node), func(msg *nats.Msg) {
		reply := func(r *nodepb.Reply) {
			if data, err := proto.Marshal(r); err == nil {
				_ = msg.Respond(data) // the scheduler asks again
			}
		}
		command := &nodepb.Command{}
		if err := proto.Unmarshal(msg.Data, command); err != nil {
			reply(&nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_FAILED, Detail: "unreadable command: " + err.Error()})
			return
		}
		handle(command, reply)
	})
	if err != nil {
		return err
	}
	return sub.SetPendingLimits(maxPendingCount, maxPendingBytes)
}

// Close disconnects.
func (c *Client) Close() {
	for _, conn := range c.conns {
		conn.Close()
	}
}
