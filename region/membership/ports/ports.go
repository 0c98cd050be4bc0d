// Package ports derives a process's other ports from its main address, so that
// one address is all that has to be configured.
package ports

import (
	"fmt"
	"net"
	"strconv"
)

// Span is how many consecutive ports a scheduler or node may use.
const Span = 3

// An Address is a host and the first of its Span ports.
type Address struct {
	Host string
	Port int
}

// Parse reads HOST:PORT.
func Parse(address string) (Address, error) {
	host, text, err := net.SplitHostPort(address)
	if err != nil {
		return Address{}, err
	}
	port, err := strconv.Atoi(text)
	if err != nil || port < 1 || port > 65536-Span || host == "" {
		return Address{}, fmt.Errorf("address %q needs a host, and a port from 1 to %d", address, 65536-Span)
	}
	return Address{host, port}, nil
}

// Bus is where a scheduler serves NATS.
func (a Address) Bus() Address { return Address{a.Host, a.Port + 1} }

// Gossip is where a scheduler or node serves memberlist, by TCP and UDP.
func (a Address) Gossip() Address { return Address{a.Host, a.Port + 2} }

// FromGossip undoes Gossip.
func (a Address) FromGossip() Address { return Address{a.Host, a.Port - 2} }

func (a Address) String() string { return net.JoinHostPort(a.Host, strconv.Itoa(a.Port)) }
