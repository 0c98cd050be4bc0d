package main

import (
	"errors"
	"net/netip"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/guest/boot"
	"skerry.dev/skerry/node/guest/trust"
)

// kernel is the sandbox's real kernel. gVisor refuses a new time or seed, and
// needs neither: its clock and its random numbers are the host's.
type kernel struct {
	disk int // a descriptor, or -1
}

// Requests of ioctl.
const (
	freezeFilesystem = 0xc0045877
	thawFilesystem   = 0xc0045878
)

func (k kernel) FreezeDisk(freeze bool) error {
	request, already := uint(thawFilesystem), unix.EINVAL
	if freeze {
		request, already = freezeFilesystem, unix.EBUSY
	}
	if k.disk < 0 {
		return nil
	}
	if err := unix.IoctlSetInt(k.disk, request, 0); !errors.Is(err, already) {
		return err
	}
	return nil
}

func (kernel) SetClock(now time.Time) error {
	spec := unix.NsecToTimespec(now.UnixNano())
	if err := unix.ClockSettime(unix.CLOCK_REALTIME, &spec); !errors.Is(err, unix.EPERM) {
		return err
	}
	return nil
}

func (kernel) SetAddress(address netip.Prefix) error { return boot.SetAddress(address) }

func (kernel) ResetConnections() { _ = boot.ResetConnections() } // otherwise they time out

func (kernel) Trust(roots []byte) error { return trust.Install("/", roots) }

func (kernel) Reseed(seed []byte) error {
	fd, err := unix.Open("/dev/urandom", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)

	var entropy struct { // struct rand_pool_info
		bits, size int32
		data       [256]byte
	}
	entropy.size = int32(copy(entropy.data[:], seed))
	entropy.bits = 8 * entropy.size
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&entropy)))
	switch errno {
	case 0:
		// Otherwise clones would share the generator's output for up to a minute.
		return unix.IoctlSetInt(fd, unix.RNDRESEEDCRNG, 0)
	case unix.ENOTTY:
		return nil
	default:
		return errno
	}
}
