// Package fulldisk tells why a sandbox cannot write to its disk.
package fulldisk

import (
	"fmt"
	"syscall"
)

// Own is the cause when the sandbox has used all of its disk.
const Own = "the sandbox's disk is full"

const (
	// lastBytes may be kept from any one write.
	lastBytes = 256 << 10
	// ownReserve is more than a filesystem keeps for itself. If more is free and cannot be
	// had, it is the host that withholds it.
	ownReserve = 20 << 20
)

// Cause returns "" if there is room on the root filesystem.
func Cause() string {
	var disk syscall.Statfs_t
	if syscall.Statfs("/", &disk) != nil {
		return ""
	}
	return causeOf(&disk)
}

func causeOf(disk *syscall.Statfs_t) string {
	size := uint64(disk.Bsize)
	isFull := disk.Blocks > 0 && disk.Bavail*size < lastBytes
	switch {
	case isFull && disk.Bfree*size > ownReserve:
		return "the node's disk is full, though the sandbox is within its own limit"
	case isFull:
		return Own
	case disk.Files > 0 && disk.Ffree == 0:
		return fmt.Sprintf("%s: it has %d files and directories, which is the most that its template allows", Own, disk.Files)
	}
	return ""
}
