// Package guestpb is the contract between a node and the daemon in a sandbox.
package guestpb

import (
	"net"
	"net/netip"
	"strconv"

	"skerry.dev/skerry/proto/api"
)

var (
	// Address is that of eth0 in every guest. The network's other address is its gateway.
	Address = netip.MustParsePrefix("10.192.0.2/30")
	// MAC is that of eth0 in every guest, each of which is on a link of its own.
	MAC = net.HardwareAddr{6, 0, 0, 0, 0, 2}
	// Addresses holds Address, and those by which a node tells its guests apart.
	Addresses = netip.MustParsePrefix("10.192.0.0/16")
)

const (
	// Port is the one port on which the daemon listens for its node.
	Port = 49900

	// MountPoint is where the daemon's own read-only image appears in the guest.
	MountPoint = "/.skerry"

	// DaemonPath is the program that a guest runs as its first process.
	DaemonPath = MountPoint + "/skerry-guest"

	// ImageMountPoint is where a runtime that assembles the root itself shows the
	// image under it.
	ImageMountPoint = "/dev/.image"

	// DriverMountPoint is where a sandbox that has GPUs finds its host's driver, in DriverLibraries and
	// DriverPrograms. NVIDIA's images look there.
	DriverMountPoint = "/usr/local/nvidia"
	DriverLibraries  = "lib64"
	DriverPrograms   = "bin"

	// DiffPath lists the files that have changed since the mark in the parameter
	// "since", at or under "path". Gateways reach it, and clients do not.
	DiffPath = "/skerry/diff"

	// TunnelPath turns its connection into one to the guest's own TCP port in the
	// parameter "port". With "localhost", a server on loopback is reached too. Gateways
	// reach it, and clients do not.
	TunnelPath = "/skerry/tunnel"

	// Resolver is the guest's name server. Its node answers for any address.
	Resolver = "169.254.0.53"
)

// IsTunnel reports whether a route turns its connection into a stream of bytes.
func IsTunnel(path string) bool { return path == TunnelPath || path == api.TCPPath }

// Limits of a guest's processes, under every runtime.
const (
	MaxOpenFiles = 65536
	// MaxProcesses binds the processes and threads of all commands and interpreters
	// together. It is reached long before the limit on the host's tasks, which would
	// end the whole sandbox.
	MaxProcesses = 2048
)

// ProcessLimit is MaxProcesses for a sandbox with that much memory. Under gVisor each
// process takes most of a megabyte, which its end does not give back. One command can
// have half, so that the next can still start.
func ProcessLimit(memoryMB uint32) uint32 { return min(max(memoryMB, 256), MaxProcesses) }

// A virtual machine's daemon is its init. Its initramfs holds the daemon, and
// kernel modules in /modules. Its first disk is the erofs image, and its second
// an ext4 filesystem for what it writes. The image's upper layers, if it has any, follow.
const (
	// InitArgs are the kernel's arguments, whatever the hypervisor. A panic, as
	// when init fails, ends the machine.
	InitArgs = "console=ttyS0 quiet panic=-1 rdinit=/skerry-guest " + InitVariable + "=1"

	// InitVariable tells the daemon that it has a machine to set up.
	InitVariable = "SKERRY_INIT"
	// UpperLayersVariable, as a kernel argument, says how many layers the image has beside its lowest.
	UpperLayersVariable = "SKERRY_UPPER_LAYERS"
	// AddressVariable, as a kernel argument, gives eth0 an address at which the
	// daemon listens by TCP, for hypervisors without vsock.
	AddressVariable = "SKERRY_ADDRESS"
)

// LayersArg returns what follows InitArgs for an image of so many layers.
func LayersArg(layers int) string { return " " + UpperLayersVariable + "=" + strconv.Itoa(layers-1) }
