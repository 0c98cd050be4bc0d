package erofs

import (
	"encoding/binary"
	"testing"
)

func TestStructsHaveTheKernelsSizes(t *testing.T) {
	for value, want := range map[any]int{
		Superblock{}: SlotSize, DeviceSlot{}: SlotSize, Inode{}: InodeSize, Dirent{}: DirentSize,
		CompactInode{}: CompactInodeSize, XattrHeader{}: XattrHeaderSize,
	} {
		if got := binary.Size(value); got != want {
			t.Errorf("%T has %d bytes, want %d", value, got, want)
		}
	}
}
