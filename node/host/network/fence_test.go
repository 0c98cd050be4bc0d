package network

import (
	"net"
	"net/netip"
	"testing"
	"time"
)

// Nothing of ours runs between the grant and the drop.
func TestTheKernelEndsALease(t *testing.T) {
	check := checker(t)
	hub, _ := interceptingHub(t)
	slot, err := hub.NewSlot()
	check(err)
	defer slot.Remove()

	// The hub has no way out, and takes the connection itself.
	connects := func(timeout time.Duration) bool {
		return slot.ns.Do(func() error {
			conn, err := net.DialTimeout("tcp", "192.0.2.1:80", timeout)
			if err == nil {
				conn.Close()
			}
			return err
		}) == nil
	}
	const brief = 200 * time.Millisecond
	guest := slot.Address()
	for _, c := range []struct {
		leases map[netip.Addr]time.Duration
		want   bool
	}{
		{map[netip.Addr]time.Duration{guest: time.Hour}, true},
		{map[netip.Addr]time.Duration{guest: brief / 2}, false},
		{map[netip.Addr]time.Duration{guest: 0}, false},
		{map[netip.Addr]time.Duration{guest: -time.Hour}, false},
		{map[netip.Addr]time.Duration{guest.Next(): 0}, true},
		{nil, true},
	} {
		check(hub.Fence(c.leases))
		time.Sleep(brief)
		timeout := brief
		if c.want {
			timeout = time.Minute
		}
		if connects(timeout) != c.want {
			t.Errorf("under %v, want it to connect: %v", c.leases, c.want)
		}
	}
}
