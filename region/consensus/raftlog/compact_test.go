package raftlog

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
)

type deletions struct {
	raft.LogStore
	ranges [][2]uint64
}

func (d *deletions) DeleteRange(from, to uint64) error {
	d.ranges = append(d.ranges, [2]uint64{from, to})
	return d.LogStore.DeleteRange(from, to)
}

func TestOnlyTheStartOfALogIsDroppedInSteps(t *testing.T) {
	for _, c := range []struct {
		from, to uint64
		want     string
	}{
		{1, 5000, "[[1 2048] [2049 4096] [1 5000]] leave 5001 to 6000"},
		{2, 6000, "[[2 6000]] leave 1 to 1"},
		{1, 6000, "[[1 6000]] leave 0 to 0"},
	} {
		bolt, err := raftboltdb.NewBoltStore(filepath.Join(t.TempDir(), "log"))
		if err != nil {
			t.Fatal(err)
		}
		defer bolt.Close()
		var entries []*raft.Log
		for i := range uint64(6000) {
			entries = append(entries, &raft.Log{Index: i + 1})
		}
		store := &deletions{LogStore: bolt}
		if err := store.StoreLogs(entries); err != nil {
			t.Fatal(err)
		}
		if err := (stepwiseStore{store}).DeleteRange(c.from, c.to); err != nil {
			t.Fatal(err)
		}
		first, _ := store.FirstIndex()
		last, _ := store.LastIndex()
		if got := fmt.Sprint(store.ranges, " leave ", first, " to ", last); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}
