// Package netns makes Linux network namespaces and works inside them.
package netns

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/host/osthread"
)

// A Namespace exists for as long as it is open, pinned, or has a process in it.
type Namespace struct {
	file *os.File
}

// New makes a namespace with only a loopback interface, which is up.
func New() (*Namespace, error) {
	var ns Namespace
	err := osthread.Disposable(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		// Without IPv6, interfaces are usable at once and send nothing unasked.
		if err := Sysctl("ipv6/conf/default/disable_ipv6", "1"); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
		if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}); err != nil {
			return err
		}
		var err error
		ns.file, err = os.Open("/proc/thread-self/ns/net")
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("making a network namespace: %w", err)
	}
	return &ns, nil
}

// Open opens the namespace pinned at path. It returns os.ErrNotExist if there is none.
func Open(path string) (*Namespace, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	var fs unix.Statfs_t
	if err := unix.Fstatfs(int(file.Fd()), &fs); err != nil || fs.Type != unix.NSFS_MAGIC {
		file.Close()
		return nil, os.ErrNotExist // a reboot leaves the file without its mount
	}
	return &Namespace{file}, nil
}

// Pin mounts the namespace at path, so that it outlives this process.
func (ns *Namespace) Pin(path string) error {
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	if err := unix.Mount(ns.Path(), path, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("pinning a network namespace at %s: %w", path, err)
	}
	return nil
}

// Unpin undoes Pin. It does nothing if nothing is pinned at path.
func Unpin(path string) error {
	_ = unix.Unmount(path, unix.MNT_DETACH) // if this mattered, removing fails too
	if err := os.Remove(path); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// Path names the namespace to other processes while it is open.
func (ns *Namespace) Path() string {
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), ns.file.Fd())
}

// FD is valid while the namespace is open.
func (ns *Namespace) FD() int { return int(ns.file.Fd()) }

// Number is unique among the namespaces that exist.
func (ns *Namespace) Number() uint64 {
	var stat unix.Stat_t
	_ = unix.Fstat(int(ns.file.Fd()), &stat) // cannot fail on an open file
	return stat.Ino
}

// Do runs fn inside the namespace. Sockets that fn opens and processes that it
// starts stay there; goroutines that it starts do not.
func (ns *Namespace) Do(fn func() error) error {
	return osthread.Disposable(func() error {
		if err := unix.Setns(int(ns.file.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("entering a network namespace: %w", err)
		}
		return fn()
	})
}

// Close lets go of the namespace.
func (ns *Namespace) Close() error { return ns.file.Close() }

// Sysctl sets a value under /proc/sys/net for the calling thread's namespace.
func Sysctl(name, value string) error {
	return os.WriteFile(filepath.Join("/proc/sys/net", name), []byte(value), 0)
}

// An End is one side of a veth pair.
type End struct {
	Namespace *Namespace
	Name      string
	// The rest is optional.
	Addr    netip.Prefix
	Gateway netip.Addr
	MAC     net.HardwareAddr
	Group   uint32 // only of the first end
	// Then is called inside the namespace, once the end is up.
	Then func(netlink.Link) error
}

// Join connects two namespaces with a veth pair, addressed and up. The pair
// goes away with either namespace.
func Join(a, b End, mtu int) error {
	err := a.Namespace.Do(func() error {
		attrs := netlink.NewLinkAttrs()
		attrs.Name = a.Name
		attrs.HardwareAddr = a.MAC
		attrs.Group = a.Group
		attrs.MTU = mtu
		// By default each end gets a queue for every CPU, which is slow to set up.
		attrs.NumTxQueues, attrs.NumRxQueues = 1, 1
		veth := netlink.NewVeth(attrs)
		veth.PeerName = b.Name
		veth.PeerHardwareAddr = b.MAC
		veth.PeerNamespace = netlink.NsFd(b.Namespace.file.Fd())
		if err := netlink.LinkAdd(veth); err != nil {
			return err
		}
		return a.configure()
	})
	if err == nil {
		err = b.Namespace.Do(b.configure)
	}
	if err != nil {
		return fmt.Errorf("making veth %s: %w", a.Name, err)
	}
	return nil
}

func (e End) configure() error {
	link, err := netlink.LinkByName(e.Name)
	if err != nil {
		return err
	}
	if e.Addr.IsValid() {
		if err := netlink.AddrAdd(link, &netlink.Addr{IPNet: IPNet(e.Addr)}); err != nil {
			return err
		}
	}
	err = netlink.LinkSetUp(link)
	if err == nil && e.Gateway.IsValid() {
		err = netlink.RouteAdd(&netlink.Route{Gw: e.Gateway.AsSlice()})
	}
	if err == nil && e.Then != nil {
		err = e.Then(link)
	}
	return err
}

// Configure sets a link of the calling thread's namespace up, with addr if it is valid.
func Configure(name string, addr netip.Prefix) error { return End{Name: name, Addr: addr}.configure() }

// IPNet returns a prefix as package netlink takes it.
func IPNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}
