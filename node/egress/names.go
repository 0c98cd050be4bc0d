package egress

import (
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	maxNames = 2048
	// minRemembered allows for programs that keep an address longer than they should.
	minRemembered = 10 * time.Minute
	maxRemembered = time.Hour
)

// names are the addresses that the host has lately resolved for one sandbox.
type names struct {
	mu    sync.Mutex
	known []resolved // oldest first
}

type resolved struct {
	name  string
	addr  netip.Addr
	until time.Time
}

func (n *names) add(name string, addr netip.Addr, ttl time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	now := time.Now()
	n.known = slices.DeleteFunc(n.known, func(r resolved) bool {
		isSame := r.addr == addr && r.name == name
		return isSame || now.After(r.until)
	})
	excess := max(0, len(n.known)+1-maxNames)
	until := now.Add(min(max(ttl, minRemembered), maxRemembered))
	n.known = append(n.known[excess:], resolved{name, addr, until})
}

// of returns the names of an address, newest first.
func (n *names) of(addr netip.Addr) (found []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	now := time.Now()
	for _, r := range slices.Backward(n.known) {
		if r.addr == addr && now.Before(r.until) {
			found = append(found, r.name)
		}
	}
	return found
}
