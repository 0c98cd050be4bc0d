package egress

import (
	"context"
	"net"

	"skerry.dev/skerry/region/membership/lease"
)

// The kernel stops a durable guest's packets when its lease ends. What it had sent
// before may still be waiting here, if this process was stalled, and has to wait too.

// Bind makes all that leaves the sandbox wait for a lease.
func (s *SandboxProxy) Bind(l *lease.Lease) { s.lease.Store(l) }

// dialLeased makes a connection, and writes to it, only under the sandbox's lease.
func (s *SandboxProxy) dialLeased(ctx context.Context, dial func(context.Context) (net.Conn, error)) (net.Conn, error) {
	l := s.lease.Load()
	if l == nil {
		return dial(ctx)
	}
	if err := l.Await(ctx); err != nil {
		return nil, err
	}
	conn, err := dial(ctx)
	if err != nil {
		return nil, err
	}
	leased := &leasedConn{Conn: conn, lease: l}
	leased.open, leased.shut = context.WithCancel(context.Background())
	return leased, nil
}

type leasedConn struct {
	net.Conn
	lease *lease.Lease
	open  context.Context
	shut  context.CancelFunc
}

func (c *leasedConn) Write(p []byte) (int, error) {
	if err := c.lease.Await(c.open); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

func (c *leasedConn) CloseWrite() error {
	half, ok := c.Conn.(interface{ CloseWrite() error })
	if err := c.lease.Await(c.open); err != nil || !ok {
		return err
	}
	return half.CloseWrite()
}

func (c *leasedConn) Close() error {
	c.shut()
	return c.Conn.Close()
}

// unleased returns the connection itself, for reading and for its options.
func unleased(conn net.Conn) net.Conn {
	if leased, ok := conn.(*leasedConn); ok {
		return leased.Conn
	}
	return conn
}
