// Package rootless keeps a node that cannot enforce its sandboxes' limits from serving other hosts.
package rootless

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"

	"skerry.dev/skerry/node/instance"
)

// CgroupFix says how an ordinary user gets a cgroup.
const CgroupFix = "under cgroup v2, start the command with `systemd-run --user --scope -p Delegate=yes`; or run as root"

// Unlimited says what follows for a node that has no cgroup.
const Unlimited = "nothing stops a sandbox from taking all of this host's CPU and memory, so only loopback is served"

// CheckAddress refuses a HOST:PORT that other hosts could reach, unless the node in dir enforces limits.
func CheckAddress(ctx context.Context, dir, flag, address string) error {
	why := instance.CheckLimits(dir)
	if why == nil || isLoopback(ctx, address) {
		return nil
	}
	return fmt.Errorf("--%s: %.80q is not on loopback. Without a cgroup (%w), %s\n  fix: use 127.0.0.1; or %s",
		flag, address, why, Unlimited, CgroupFix)
}

// Warn tells out if the node in dir enforces no limits.
func Warn(out io.Writer, dir string) {
	if why := instance.CheckLimits(dir); why != nil {
		fmt.Fprintf(out, "Without a cgroup (%v), %s.\nTo have limits: %s.\n", why, Unlimited, CgroupFix)
	}
}

func isLoopback(ctx context.Context, address string) bool {
	host, _, _ := net.SplitHostPort(address) // no host has no addresses
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	return err == nil && !slices.ContainsFunc(addrs, func(a netip.Addr) bool { return !a.IsLoopback() })
}
