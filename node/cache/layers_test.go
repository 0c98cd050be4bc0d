package cache

import (
	"os"
	"path/filepath"
	"testing"

	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/nodepb"
)

var layerID = store.LayerID{Owner: "acme", Name: "one.layer", Digest: "abc"}

func (s *testCache) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// getLayered fills a snapshot with the one layer, which it writes unless the node has it.
func (s *testCache) getLayered(id string) *Pinned {
	s.Helper()
	pinned, err := s.Get(s.Context(), id, func(dir string) (*nodepb.Snapshot, error) {
		if s.Layers.Link(layerID, dir) {
			return &nodepb.Snapshot{}, nil
		}
		s.fills += id
		path := filepath.Join(dir, layerID.Name)
		defer s.Layers.Record(path, layerID)
		return nil, os.WriteFile(path, make([]byte, fileBytes), 0o600)
	})
	s.check(err)
	return pinned
}

func TestALayerCountsOnce(t *testing.T) {
	s := newTestCacheWith(t, t.TempDir())
	for _, id := range "abcd" {
		s.getLayered(string(id)).Release()
	}
	s.get("e").Release()
	s.want("ae", "abcde")
	s.get("f").Release()
	s.want("aef", "ef")
}

func TestALayerCountsWhileAMachineHasIt(t *testing.T) {
	s := newTestCacheWith(t, t.TempDir())
	inMachine := filepath.Join(t.TempDir(), layerID.Name)
	pinned := s.getLayered("a")
	s.check(os.Link(filepath.Join(pinned.Dir, layerID.Name), inMachine))
	pinned.Release()
	s.Drop("a")
	s.get("b").Release()
	s.get("c").Release()
	s.want("abc", "c")

	next, err := openLayers(s.cfg.LayersDir)
	s.check(err)
	if got := next.Identify(inMachine); got != layerID {
		t.Errorf("the next agent knows it as %v", got)
	}
	for _, other := range []store.LayerID{
		{Owner: "other", Name: "one.layer", Digest: "abc"},
		{Owner: "acme", Name: "one.layer", Digest: "def"},
	} {
		if next.Link(other, t.TempDir()) {
			t.Errorf("it passed for %v", other)
		}
	}

	s.check(os.Remove(inMachine))
	s.Layers.sweep()
	s.get("d").Release()
	s.want("abcd", "cd")
	if left, _ := os.ReadDir(s.cfg.LayersDir); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}

func TestALayerThatWasWrittenToIsNotLinked(t *testing.T) {
	s := newTestCacheWith(t, t.TempDir())
	pinned := s.getLayered("a")
	defer pinned.Release()
	s.check(os.Truncate(filepath.Join(pinned.Dir, layerID.Name), 1))
	s.getLayered("b").Release()
	s.want("ab", "ab")
}
