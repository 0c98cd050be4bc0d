package state

import (
	"fmt"
	"syscall"

	"skerry.dev/skerry/node/host/diskspace"
)

// smallCommitBytes is enough for the commit that deletes a file, which a large isolate must still be able to make.
const smallCommitBytes = 4 << 10

// The caller of the methods here holds mu.

// checkRoomFor keeps a commit out of the node's reserve by the rule for machines, so that the largest
// sandbox is refused first.
func (s *State) checkRoomFor(bytes int64) error {
	used := s.layerBytes()
	if used+bytes <= diskspace.Grace || bytes <= smallCommitBytes {
		return s.checkRoom(bytes, diskspace.Disk.Floor)
	}
	return s.checkRoom(bytes, func(d diskspace.Disk) int64 { return d.Reserve() + used/diskspace.Share })
}

// checkRoom returns an ENOSPC unless so many bytes leave free what keep says.
func (s *State) checkRoom(bytes int64, keep func(diskspace.Disk) int64) error {
	if bytes == 0 {
		return nil
	}
	disk, err := s.measure(s.dir)
	if err != nil {
		return nil // the write says what is wrong
	}
	if err := disk.Check(bytes, keep(disk)); err != nil {
		return fmt.Errorf("%w (%w)", err, syscall.ENOSPC)
	}
	return nil
}
