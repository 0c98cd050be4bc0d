package diskspace

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/store/bucket"
	"skerry.dev/skerry/tools/test/need"
)

const mb = 1 << 20

// smallDisk has 16 MB, and so a reserve of 4.
func smallDisk(t *testing.T) string {
	need.Root(t)
	dir := t.TempDir()
	check(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=16m"))
	t.Cleanup(func() { check(t, unix.Unmount(dir, 0)) })
	return dir
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, dir, name string, bytes int) {
	t.Helper()
	check(t, os.WriteFile(filepath.Join(dir, name), make([]byte, bytes), 0o600))
}

func wantFull(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, ErrFull) {
		t.Fatalf("got %v, want a full disk", err)
	}
}

func TestTheReserveIsNotAvailable(t *testing.T) {
	dir := smallDisk(t)
	for _, step := range []struct{ written, available int }{{0, 12 * mb}, {5 * mb, 7 * mb}, {14 * mb, 0}} {
		write(t, dir, "file", step.written)
		available, err := Available(dir)
		if err != nil || available != int64(step.available) {
			t.Errorf("with %d written, %d are available: %v", step.written, available, err)
		}
	}
	if reserve := (Disk{Size: 1 << 40}).Reserve(); reserve != 2<<30 {
		t.Errorf("a large disk keeps %d", reserve)
	}
}

func TestClaimsCountUntilTheyAreWritten(t *testing.T) {
	dir := smallDisk(t)
	ledger := NewLedger(dir)
	release, err := ledger.Claim(Claim{Bytes: 8 * mb, Written: Filling(dir)})
	check(t, err)
	wantFull(t, ledger.MakeRoom(5*mb))

	write(t, dir, "part", 6*mb)
	check(t, ledger.MakeRoom(4*mb))
	wantFull(t, ledger.MakeRoom(5*mb))
	release()
	check(t, ledger.MakeRoom(6*mb))
}

func TestAnUrgentClaimTakesAQuarterOfTheReserve(t *testing.T) {
	dir := smallDisk(t)
	write(t, dir, "file", 12*mb)
	ledger := NewLedger(dir)
	wantFull(t, ledger.MakeRoom(1))
	_, err := ledger.Claim(Claim{Bytes: mb, Urgent: true})
	check(t, err)
	_, err = ledger.Claim(Claim{Bytes: 1, Urgent: true})
	wantFull(t, err)
}

func TestCachesGiveWayOnlyAsFarAsIsNeeded(t *testing.T) {
	dir := smallDisk(t)
	ledger := NewLedger(dir)
	for _, name := range []string{"a", "b"} {
		write(t, dir, name, 5*mb)
		ledger.AddCache(func() bool { return os.Remove(filepath.Join(dir, name)) == nil })
	}
	check(t, ledger.MakeRoom(6*mb))
	if left := Filling(dir)(); left != 5*mb {
		t.Errorf("the caches have %d bytes left", left)
	}
	wantFull(t, ledger.MakeRoom(13*mb))
}

func TestAStoreLeavesTheFloor(t *testing.T) {
	dir := smallDisk(t)
	plain, err := bucket.Open(t.Context(), filepath.Join(dir, "store"))
	check(t, err)
	store := Guard(plain)
	check(t, store.Put(t.Context(), "chunks/a", make([]byte, 12*mb)))
	if err := store.Put(t.Context(), "chunks/b", make([]byte, 2*mb)); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("got %v, want a full store", err)
	}
	write(t, dir, "file", 2*mb)
	check(t, store.Put(t.Context(), "labels/a", []byte("small")))
}
