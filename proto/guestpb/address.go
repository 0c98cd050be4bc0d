// Package guestpb is the contract between a node and the daemon in a sandbox.
package guestpb

const (
	// Port is the one port on which the daemon listens for its node.
	Port = 49900

	// MountPoint is where the daemon's own read-only image appears in the guest.
	MountPoint = "/.skerry"

	// DaemonPath is the program that a guest runs as its first process.
	DaemonPath = MountPoint + "/skerry-guest"
)
