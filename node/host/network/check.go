package network

import (
	"fmt"
	"net"
	"time"
)

const checkTimeout = 10 * time.Second

// Check returns nil if a guest's traffic reaches its node on this host. It makes a hub and a slot
// of its own, which no packet leaves.
func Check() error {
	hub, err := NewHub()
	if err != nil {
		return err
	}
	defer hub.Close()
	streams, datagrams, err := hub.Intercept()
	if err != nil {
		return err
	}
	defer streams.Close()
	defer datagrams.Close()
	slot, err := hub.NewSlot()
	if err != nil {
		return err
	}
	defer slot.Remove()
	if err := slot.ns.Do(connectOut); err != nil {
		return fmt.Errorf("a sandbox's connection does not reach its node: %w", err)
	}
	return nil
}

// connectOut dials an address that is reserved for examples. The hub takes the connection itself.
func connectOut() error {
	conn, err := net.DialTimeout("tcp4", "192.0.2.1:80", checkTimeout)
	if err != nil {
		return err
	}
	return conn.Close()
}
