package state

import (
	"errors"
	"syscall"
	"testing"

	"skerry.dev/skerry/node/host/diskspace"
)

func TestTheLargestIsolateIsRefusedFirst(t *testing.T) {
	disk := diskspace.Disk{Size: 1 << 40, Free: 1 << 40}
	small, large := New(t.TempDir()), New(t.TempDir())
	for _, s := range []*State{small, large} {
		s.measure = func(string) (diskspace.Disk, error) { return disk, nil }
	}
	want := func(s *State, change Change, want error) {
		t.Helper()
		if err := s.Commit(change); !errors.Is(err, want) {
			t.Fatalf("with %d MB free it got %v, want %v", disk.Free>>20, err, want)
		}
	}
	want(large, Put("bulk", make([]byte, diskspace.Grace)), nil)
	write := Put("file", make([]byte, 2*smallCommitBytes))

	disk.Free = disk.Reserve()
	want(large, write, syscall.ENOSPC)
	want(large, Put("note", []byte("removed")), nil)
	want(small, write, nil)

	disk.Free = disk.Floor()
	want(small, write, syscall.ENOSPC)
	want(large, Delete("bulk"), nil)
	if _, found := large.Size("file"); found {
		t.Error("a refused write is there")
	}
}
