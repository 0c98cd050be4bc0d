package bus

import (
	"fmt"
	"log/slog"
	"net"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/identity"
	"skerry.dev/skerry/region/ports"
	"skerry.dev/skerry/region/quietio"
)

const (
	reconnectWait   = 200 * time.Millisecond
	maxPendingCount = 8192
	maxPendingBytes = 32 << 20
)

// A Handler is given one scheduler's commands one at a time, in order. It must
// not block, and calls reply once, then or later.
type Handler func(command *nodepb.Command, reply func(*nodepb.Reply))

// A Client is a node's end of the bus.
type Client struct {
	conns []*nats.Conn
}

// Connect takes commands from the servers at the given addresses, whenever
// they are up, until Close.
func Connect(servers []ports.Address, creds *identity.Credentials, handle Handler, logger *slog.Logger) (*Client, error) {
	c := &Client{}
	for _, address := range servers {
		conn, err := nats.Connect("tls://"+address.String(),
			nats.Secure(creds.TLS(identity.ID{Role: identity.Scheduler, Region: creds.Region})),
			nats.SetCustomDialer(&quietio.Dialer{Dialer: net.Dialer{Timeout: nats.DefaultTimeout}}),
			nats.RetryOnFailedConnect(true),
			nats.MaxReconnects(-1),
			nats.IgnoreAuthErrorAbort(),
			nats.ReconnectWait(reconnectWait),
			nats.ReconnectJitter(reconnectWait/2, reconnectWait/2),
			nats.ReconnectBufSize(-1), // a late reply is of no use
			nats.PingInterval(pingInterval),
			nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
				logger.Warn("bus error", "server", address, "error", err)
			}))
		if err == nil {
			c.conns = append(c.conns, conn)
			err = subscribe(conn, creds.Name, handle)
		}
		if err != nil {
			c.Close()
			return nil, fmt.Errorf("connecting to NATS at %s: %w", address, err)
		}
	}
	return c, nil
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
