package mounter

import (
	"encoding/binary"
	"os"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// These parts of FUSE's protocol are needed to answer a request later than go-fuse would.
const (
	inHeaderBytes         = 40
	outHeaderBytes        = 16
	opcodeInterrupt       = 36
	notifyInvalidateInode = 2

	// answeredLater is a status that is not passed on, since a method of kernel answers its request.
	answeredLater = fuse.Status(syscall.EINPROGRESS)
)

// A kernel is the other end of a mount's device.
type kernel struct{ device *os.File }

func (k kernel) write(unique uint64, code int32, payload []byte) {
	message := binary.NativeEndian.AppendUint32(nil, uint32(outHeaderBytes+len(payload)))
	message = binary.NativeEndian.AppendUint32(message, uint32(code))
	message = binary.NativeEndian.AppendUint64(message, unique)
	_, _ = k.device.Write(append(message, payload...)) // fails if its process has been killed
}

func (k kernel) answer(unique uint64, status fuse.Status) { k.write(unique, -int32(status), nil) }

// answerLocked answers a request for a lock, once Linux has forgotten what it had cached of the file.
// gVisor caches nothing, and refuses the notice.
func (k kernel) answerLocked(unique, inode uint64) {
	// In the background, since Linux first waits for the reads that it has asked us for.
	go func() {
		wholeFile := make([]byte, 16)
		k.write(0, notifyInvalidateInode, append(binary.NativeEndian.AppendUint64(nil, inode), wholeFile...))
		k.answer(unique, fuse.OK)
	}()
}

// interrupted returns the request that an interrupt is about.
func interrupted(request []byte) (unique uint64, isInterrupt bool) {
	if len(request) < inHeaderBytes+8 || binary.NativeEndian.Uint32(request[4:]) != opcodeInterrupt {
		return 0, false
	}
	return binary.NativeEndian.Uint64(request[inHeaderBytes:]), true
}

func statusOf(reply []byte) fuse.Status {
	return fuse.Status(-int32(binary.NativeEndian.Uint32(reply[4:])))
}
