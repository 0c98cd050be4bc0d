package firecracker

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
)

// vsock is the host's end of a VM's vsock device. The SDK's dialer would retry
// too slowly, and can swallow a guest's first bytes.
type vsock struct {
	jail jail

	mu   sync.Mutex
	open map[net.Conn]bool
}

type vsockConn struct {
	net.Conn
	device *vsock
}

func (c *vsockConn) Close() error {
	c.device.mu.Lock()
	delete(c.device.open, c)
	c.device.mu.Unlock()
	return c.Conn.Close()
}

func (v *vsock) dial(ctx context.Context, port uint16) (net.Conn, error) {
	socket, err := v.jail.dial(ctx, vsockSocket)
	if err != nil {
		return nil, err
	}
	conn := &vsockConn{socket, v}
	v.mu.Lock()
	v.open[conn] = true
	v.mu.Unlock()

	stop := context.AfterFunc(ctx, func() { conn.Close() })
	err = greet(conn, port)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("vsock port %d: %w", port, err)
	}
	return conn, nil
}

// cut closes every connection. A snapshot resets the guest's ends, and nothing
// would tell a host that is only reading.
func (v *vsock) cut() {
	v.mu.Lock()
	conns := slices.Collect(maps.Keys(v.open))
	v.mu.Unlock()
	for _, conn := range conns {
		conn.Close()
	}
}

// greet reads a byte at a time, since what follows the line is the guest's.
func greet(conn net.Conn, port uint16) error {
	if _, err := fmt.Fprintf(conn, "CONNECT %d\n", port); err != nil {
		return err
	}
	var line [32]byte
	for n := range line {
		if _, err := io.ReadFull(conn, line[n:n+1]); err != nil {
			return err
		}
		if line[n] == '\n' && strings.HasPrefix(string(line[:]), "OK ") {
			return nil
		}
	}
	return fmt.Errorf("it answered %q", line)
}
