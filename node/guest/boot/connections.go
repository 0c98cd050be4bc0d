package boot

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/host/osthread"
	"skerry.dev/skerry/proto/guestpb"
)

// Of the kernel's sock_diag interface.
const (
	socketIDOffset = 4 // in an answer
	socketIDBytes  = 48
	// openStates are all but those of a listener, and of a connection that has ended.
	openStates = 0xfff &^ (1<<unix.BPF_TCP_LISTEN | 1<<unix.BPF_TCP_TIME_WAIT | 1<<unix.BPF_TCP_CLOSE)
)

// containerNetworks matches the network namespaces of Docker's containers.
const containerNetworks = "/var/run/docker/netns/*"

// ResetConnections ends every TCP connection to the outside, also those of containers. A copy
// has those of its source, whose other ends it lacks, so one that only listened would wait for ever.
func ResetConnections() error {
	own, err := net.InterfaceAddrs()
	if err != nil {
		return err
	}
	leaves := func(_, to netip.Addr) bool { return !isInside(own, to) }
	err = resetWhere(func(from, to netip.Addr) bool { return guestpb.Addresses.Contains(from) && leaves(from, to) })
	paths, _ := filepath.Glob(containerNetworks) // the pattern is valid
	for _, path := range paths {
		err = errors.Join(err, osthread.Disposable(func() error { return resetIn(path, leaves) }))
	}
	return err
}

// isInside reports whether an address is the sandbox's own, or on loopback or a container's bridge.
func isInside(own []net.Addr, addr netip.Addr) bool {
	if guestpb.Address.Contains(addr) {
		return addr == guestpb.Address.Addr() // and not the node's
	}
	return slices.ContainsFunc(own, func(a net.Addr) bool { return a.(*net.IPNet).Contains(addr.AsSlice()) })
}

// resetIn leaves the thread in the network namespace at path.
func resetIn(path string, leaves func(from, to netip.Addr) bool) error {
	namespace, err := unix.Open(path, unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer unix.Close(namespace)
	if err := unix.Setns(namespace, unix.CLONE_NEWNET); err != nil {
		return err
	}
	return resetWhere(leaves)
}

func resetWhere(leaves func(from, to netip.Addr) bool) error {
	socket, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	// An IPv6 socket, as Java opens them, can have an IPv4 connection.
	for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
		ids, listErr := listConnections(socket, family)
		for _, id := range ids {
			if leaves(addressesOf(family, id)) {
				err = errors.Join(err, requestDiag(socket, unix.SOCK_DESTROY, 0, family, id))
			}
		}
		err = errors.Join(err, listErr)
	}
	return err
}

// addressesOf reads a struct inet_diag_sockid.
func addressesOf(family byte, id []byte) (from, to netip.Addr) {
	address := func(field []byte) netip.Addr {
		if family == unix.AF_INET {
			return netip.AddrFrom4([4]byte(field))
		}
		return netip.AddrFrom16([16]byte(field)).Unmap()
	}
	return address(id[4:]), address(id[20:])
}

func requestDiag(socket int, kind, flags uint16, family byte, id []byte) error {
	order := binary.NativeEndian
	message := order.AppendUint32(nil, unix.SizeofNlMsghdr+8+socketIDBytes)
	message = order.AppendUint16(order.AppendUint16(message, kind), unix.NLM_F_REQUEST|flags)
	message = append(order.AppendUint64(message, 0), family, unix.IPPROTO_TCP, 0, 0)
	message = append(order.AppendUint32(message, openStates), id...)
	return unix.Sendto(socket, message, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK})
}

func listConnections(socket int, family byte) (ids [][]byte, _ error) {
	anyID := make([]byte, socketIDBytes)
	if err := requestDiag(socket, unix.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP, family, anyID); err != nil {
		return nil, err
	}
	for {
		buffer := make([]byte, 8<<10)
		n, _, err := unix.Recvfrom(socket, buffer, unix.MSG_DONTWAIT) // the kernel answers as we read
		if err != nil {
			return ids, err
		}
		messages, err := syscall.ParseNetlinkMessage(buffer[:n])
		if err != nil {
			return ids, err
		}
		for _, m := range messages {
			if m.Header.Type == unix.NLMSG_DONE {
				return ids, nil
			}
			if m.Header.Type == unix.SOCK_DIAG_BY_FAMILY && len(m.Data) >= socketIDOffset+socketIDBytes {
				ids = append(ids, m.Data[socketIDOffset:][:socketIDBytes])
			}
		}
	}
}
