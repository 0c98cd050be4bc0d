package edits

import (
	"math/bits"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// A spool takes at most maxSpoolBytes, and at most a tenth of the disk.
	maxSpoolBytes = 256 << 20
	diskShare     = 10
	// Installed files are kept only while the spool is less than an eighth full.
	installedShare = 8
	// Slots come in powers of two, from this one.
	minSlotBits = 6
)

// A slot is a file's place in a spool. The zero value is none.
type slot struct {
	offset uint32
	bits   uint8 // its size is 1<<bits
}

func slotBits(size int) uint8 { return uint8(max(bits.Len(uint(max(size, 1)-1)), minSlotBits)) }

// A spool keeps the contents that files had when they were last checked, in a file without a name.
type spool struct {
	file             *os.File // nil if it could not be made
	limit, end, used int
	vacant           map[uint8][]uint32 // offsets, by slot.bits
}

// newSpool returns one that keeps nothing if the disk has no room for its file.
func newSpool(dir string) *spool {
	s := &spool{vacant: map[uint8][]uint32{}}
	file, err := os.CreateTemp(dir, ".skerry-edits-")
	if err != nil {
		return s
	}
	_ = os.Remove(file.Name()) // it has just been made
	s.file = file
	s.limit = maxSpoolBytes
	var disk unix.Statfs_t
	if unix.Statfs(dir, &disk) == nil {
		s.limit = int(min(disk.Blocks*uint64(disk.Bsize)/diskShare, maxSpoolBytes))
	}
	return s
}

func (s *spool) hasRoom(size int, isInstalled bool) bool {
	bits := slotBits(size)
	if isInstalled && s.used+1<<bits > s.limit/installedShare {
		return false
	}
	return len(s.vacant[bits]) > 0 || s.end+1<<bits <= s.limit
}

// write replaces old, which is in the slot at, with text. It returns no slot if there is no room.
func (s *spool) write(at slot, old, text []byte, isInstalled bool) slot {
	// What is written again is in the next checkpoint again, so a file that has only grown keeps its start.
	same := 0
	if at.bits == slotBits(len(text)) {
		for same < min(len(old), len(text)) && old[same] == text[same] {
			same++
		}
	} else {
		s.free(at)
		if !s.hasRoom(len(text), isInstalled) {
			return slot{}
		}
		at = s.allocate(slotBits(len(text)))
	}
	if _, err := s.file.WriteAt(text[same:], int64(at.offset)+int64(same)); err != nil {
		s.free(at)
		return slot{}
	}
	return at
}

func (s *spool) allocate(bits uint8) slot {
	s.used += 1 << bits
	if vacant := s.vacant[bits]; len(vacant) > 0 {
		s.vacant[bits] = vacant[:len(vacant)-1]
		return slot{vacant[len(vacant)-1], bits}
	}
	s.end += 1 << bits
	return slot{uint32(s.end - 1<<bits), bits}
}

func (s *spool) free(at slot) {
	if at.bits == 0 {
		return
	}
	s.used -= 1 << at.bits
	s.vacant[at.bits] = append(s.vacant[at.bits], at.offset)
	if s.used == 0 && s.file.Truncate(0) == nil {
		s.end = 0
		clear(s.vacant)
	}
}

// read fills text, and reports whether it could.
func (s *spool) read(at slot, text []byte) bool {
	if at.bits == 0 {
		return false
	}
	_, err := s.file.ReadAt(text, int64(at.offset))
	return err == nil
}
