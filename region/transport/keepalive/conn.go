package keepalive

import (
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// maxUnanswered is how many probes or retransmissions in a row a working connection may miss.
const maxUnanswered = 3

// A ConnState is what the kernel knows of a TCP connection. The peer's kernel answers for
// it however starved the peer's process is.
type ConnState struct {
	// Works says that the peer's host acknowledges what it is sent.
	Works bool
	// Quiet is the time since data last came.
	Quiet time.Duration
	// Delivered counts the bytes that the peer's host has acknowledged.
	Delivered uint64
}

// Examine returns the zero value for a connection that has ended. It also has the kernel
// probe the connection every second, so that a later call can tell even if that is idle.
func Examine(conn net.Conn) (state ConnState) {
	socket, ok := innermost(conn).(syscall.Conn)
	if !ok {
		return state
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return state
	}
	_ = raw.Control(func(fd uintptr) { // it fails only once the connection is closed
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1)
		if idle, _ := unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_KEEPIDLE); idle != 1 {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, 1)
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, 1)
		}
		info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
		if err != nil {
			return
		}
		state = ConnState{
			Works:     info.State == unix.BPF_TCP_ESTABLISHED && max(info.Probes, info.Retransmits) < maxUnanswered,
			Quiet:     time.Duration(info.Last_data_recv) * time.Millisecond,
			Delivered: info.Bytes_acked,
		}
	})
	return state
}

// innermost returns the connection beneath any layers of TLS.
func innermost(conn net.Conn) net.Conn {
	if layer, ok := conn.(interface{ NetConn() net.Conn }); ok {
		return innermost(layer.NetConn())
	}
	return conn
}
