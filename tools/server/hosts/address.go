package hosts

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/region/membership/join"
	"skerry.dev/skerry/region/membership/ports"
)

// ParseOwnAddress reads HOST or HOST:PORT, and checks that it is this host's.
func ParseOwnAddress(text string) (ports.Address, error) {
	if _, _, err := net.SplitHostPort(text); err != nil {
		text = net.JoinHostPort(strings.Trim(text, "[]"), strconv.Itoa(join.DefaultPort))
	}
	address, err := ports.Parse(text)
	if err != nil {
		return address, fmt.Errorf("--address: %w", err)
	}
	if address.Port > 65536-2*ports.Span {
		return address, fmt.Errorf("--address: a host needs %d ports from %d on", 2*ports.Span, address.Port)
	}
	if ip, err := netip.ParseAddr(address.Host); err == nil && ip.IsUnspecified() {
		return address, errors.New("--address has to be one at which the other members reach this host")
	}
	probe, err := net.Listen("tcp", net.JoinHostPort(address.Host, "0"))
	if err != nil {
		return address, fmt.Errorf("--address has to be one of this host's own: %w", err)
	}
	return address, probe.Close()
}

// addressTowards returns the address that was given, or else the one that has the route to the deployment.
func addressTowards(given string, token *joinpb.Token) (ports.Address, error) {
	var routed *net.UDPAddr
	for _, address := range token.Addresses {
		if conn, err := net.Dial("udp", address); err == nil { // it sends nothing
			routed, _ = conn.LocalAddr().(*net.UDPAddr)
			conn.Close()
			break
		}
	}
	if given == "" && routed == nil {
		return ports.Address{}, fmt.Errorf("this host has no route to the deployment at %s",
			strings.Join(token.Addresses, ", "))
	}
	if given == "" {
		return ports.Address{Host: routed.IP.String(), Port: join.DefaultPort}, nil
	}
	own, err := ParseOwnAddress(given)
	if err == nil && routed != nil && !routed.IP.IsLoopback() && net.ParseIP(own.Host).IsLoopback() {
		err = fmt.Errorf("--address: the other members cannot reach %s; try %s", own.Host, routed.IP)
	}
	return own, err
}
