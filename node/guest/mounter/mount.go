package mounter

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/volumepb"
)

// bufferBytes holds the largest request or reply, with its headers.
const bufferBytes = volumepb.MaxData + 4096

// A mount takes one request at a time from the kernel. It reads the device itself,
// since a fuse.Server cannot be made to stop reading.
type mount struct {
	volumeID, path string
	device         *os.File
	link           *nodeLink
	ended          atomic.Bool
}

func newMount(spec *volumepb.Mount, gate *sync.RWMutex) (*mount, error) {
	if errors.Is(unix.Statfs(spec.Path, new(unix.Statfs_t)), unix.ENOTCONN) { // an earlier mounter was killed
		_ = unix.Unmount(spec.Path, unix.MNT_DETACH)
	}
	if err := os.MkdirAll(spec.Path, 0o755); err != nil {
		return nil, err
	}
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("opening /dev/fuse: %w", err)
	}
	// gVisor sends us the locks of a mount whose options end like these; see deploy/gvisor.
	const form = "fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions,max_read=%d"
	options := fmt.Sprintf(form, fd, volumepb.MaxData)
	if err := unix.Mount(spec.Name, spec.Path, "fuse", unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	device := os.NewFile(uintptr(fd), "/dev/fuse")
	m := &mount{volumeID: spec.VolumeId, path: spec.Path, device: device, link: newNodeLink()}
	go m.serve(gate)
	return m, nil
}

// remove fails whatever still uses the mount.
func (m *mount) remove() {
	m.link.end()
	m.device.Close()
	_ = unix.Unmount(m.path, unix.MNT_DETACH) // a user may have done so
}

func (m *mount) serve(gate *sync.RWMutex) {
	defer m.ended.Store(true)
	files := newFilesystem(m.link, kernel{m.device})
	server := fuse.NewProtocolServer(files, &fuse.MountOptions{
		MaxWrite: volumepb.MaxData, EnableLocks: true, Logger: log.New(io.Discard, "", 0),
		DisabledCapabilities: fuse.CAP_READDIRPLUS | fuse.CAP_PASSTHROUGH,
	})
	device, err := m.device.SyscallConn()
	if err != nil {
		return
	}
	in, out := make([]byte, bufferBytes), make([]byte, bufferBytes)
	for {
		// However much the locker has to do, the kernel gets its turn.
		deadline := files.locker.nextDue()
		if soon := time.Now().Add(time.Millisecond); !deadline.IsZero() && deadline.Before(soon) {
			deadline = soon
		}
		_ = m.device.SetReadDeadline(deadline) // fails only once it is closed, as the read then does
		size, err := next(device, gate, in)
		if err != nil {
			return
		}
		if unique, ok := interrupted(in[:size]); ok {
			files.locker.interrupt(unique)
		} else if size > 0 {
			n, _ := server.HandleRequest([][]byte{in[:size]}, [][]byte{out})
			if n > 0 && statusOf(out) != answeredLater {
				_, _ = m.device.Write(out[:n]) // fails if its process has been killed
			}
		}
		files.locker.runDue()
		gate.RUnlock()
	}
}

// next reads a request, or nothing if the deadline comes first. Unless it fails, it returns with
// the gate read-locked.
func next(device syscall.RawConn, gate *sync.RWMutex, in []byte) (size int, _ error) {
	for {
		// A Close waits for Read, so the gate is only tried in there.
		var frozen bool
		var readErr error
		err := device.Read(func(fd uintptr) bool {
			frozen = !gate.TryRLock()
			if frozen {
				return true
			}
			size, readErr = unix.Read(int(fd), in)
			if readErr != nil {
				gate.RUnlock()
			}
			return !errors.Is(readErr, unix.EAGAIN)
		})
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			gate.RLock()
			return 0, nil
		case err != nil:
			return 0, err
		case frozen:
			gate.RLock()
			gate.RUnlock() //nolint:staticcheck // it only waits
		case errors.Is(readErr, unix.EINTR), errors.Is(readErr, unix.ENOENT): // the request was withdrawn
		default:
			return size, readErr
		}
	}
}
