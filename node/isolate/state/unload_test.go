package state

import (
	"errors"
	"fmt"
	"testing"

	"skerry.dev/skerry/proto/stored/storedtest"
)

func TestUnloadedKeysStayInNewLayersAndSnapshots(t *testing.T) {
	s, want := New(t.TempDir()), model{}
	commit := func(c Change) {
		check(t, s.Commit(c))
		want.apply(c)
	}
	for i := range minUnloadedKeys {
		storedtest.Equal(t, s.Unload("f/v/"), false)
		commit(Put(fmt.Sprint("f/v/", i), []byte("ab")))
	}
	storedtest.Equal(t, s.Unload("f/v/"), true)
	_, err := s.Get("f/v/1")
	if !errors.Is(err, errUnloaded) || !errors.Is(s.Commit(Delete("f/v/1")), errUnloaded) {
		t.Error("an unloaded key can be used")
	}
	check(t, s.Save(t.TempDir()))
	commit(Put("f/head", []byte("c"))) // in a new layer
	only := t.TempDir()
	check(t, s.SaveOnly(only, "f/"))
	storedtest.Equal(t, []any{s.index.tree.Len(), s.StoredBytes("f/")}, []any{1, int64(2*minUnloadedKeys + 1)})

	saved, err := Open(only)
	check(t, err)
	want.mustMatch(t, saved)
	check(t, s.Load())
	want.mustMatch(t, s)
}
