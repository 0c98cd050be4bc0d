package cache

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/proto/nodepb"
)

const fileBytes = 64 << 10

// A testCache is a cache with room for two snapshots.
type testCache struct {
	*testing.T
	*Cache
	fills string
}

func newTestCache(t *testing.T) *testCache { return newTestCacheWith(t, "") }

func newTestCacheWith(t *testing.T, layersDir string) *testCache {
	dir := t.TempDir()
	if err := os.Mkdir(filepath.Join(dir, "z-left-over"), 0o700); err != nil {
		t.Fatal(err)
	}
	c, err := Open(Config{
		Dir: dir, LayersDir: layersDir, LimitBytes: 2*fileBytes + 8192,
		Disk: diskspace.NewLedger(dir), Logger: slog.Default(),
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return &testCache{T: t, Cache: c}
}

func (s *testCache) get(id string) *Pinned {
	s.Helper()
	pinned, err := s.Get(s.Context(), id, func(dir string) (*nodepb.Snapshot, error) {
		s.fills += id
		return &nodepb.Snapshot{}, os.WriteFile(filepath.Join(dir, "memory"), make([]byte, fileBytes), 0o600)
	})
	if err != nil {
		s.Fatal(err)
	}
	return pinned
}

// want checks which snapshots have been filled, and which are on the disk.
func (s *testCache) want(fills, onDisk string) {
	s.Helper()
	s.removals.Wait()
	entries, _ := os.ReadDir(s.cfg.Dir)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name()[:1])
	}
	if got := strings.Join(slices.Sorted(slices.Values(names)), ""); s.fills != fills || got != onDisk {
		s.Errorf("filled %q with %q on the disk, want %q and %q", s.fills, got, fills, onDisk)
	}
}

func TestTheLeastLatelyUsedGoesUnlessItIsHeld(t *testing.T) {
	s := newTestCache(t)
	for _, id := range "abac" {
		s.get(string(id)).Release()
	}
	s.want("abc", "ac")
	a := s.get("a")
	s.get("d").Release()
	s.get("e").Release()
	s.want("abcde", "ae")

	s.Drop("a")
	s.want("abcde", "ae")
	a.Release()
	a.Release()
	s.want("abcde", "e")
}

func TestASnapshotThatWasWrittenToIsFilledAgain(t *testing.T) {
	s := newTestCache(t)
	pinned := s.get("a")
	pinned.Release()
	if err := os.WriteFile(filepath.Join(pinned.Dir, "merged"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	s.get("a").Release()
	s.want("a", "a")
	if err := os.Chtimes(filepath.Join(pinned.Dir, "memory"), time.Time{}, time.Unix(1, 0)); err != nil {
		t.Fatal(err)
	}
	s.get("a").Release()
	s.want("aa", "a")
}

func TestAFullDiskEmptiesTheCacheAndThenRefuses(t *testing.T) {
	s := newTestCache(t)
	s.get("a").Release()
	defer s.get("b").Release()
	if err := s.MakeRoom(1 << 60); err == nil || !strings.Contains(err.Error(), "disk is full") {
		t.Errorf("got %v", err)
	}
	s.want("ab", "b")
}

func TestOneCallerFillsForAll(t *testing.T) {
	for firstErr, want := range map[error]struct{ fills, failures int }{
		nil:                   {1, 0},
		context.Canceled:      {2, 1},
		errors.New("corrupt"): {1, 5},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newTestCache(t)
			fills := 0
			var callers sync.WaitGroup
			errs := make([]error, 5)
			for i := range errs {
				callers.Go(func() {
					_, errs[i] = s.Get(t.Context(), "a", func(string) (*nodepb.Snapshot, error) {
						time.Sleep(time.Second)
						fills++
						if fills == 1 {
							return nil, firstErr
						}
						return &nodepb.Snapshot{}, nil
					})
				})
			}
			callers.Wait()
			failures := len(slices.DeleteFunc(errs, func(err error) bool { return err == nil }))
			if fills != want.fills || failures != want.failures {
				t.Errorf("after %v: %d fills and %d failures", firstErr, fills, failures)
			}
		})
	}
}
