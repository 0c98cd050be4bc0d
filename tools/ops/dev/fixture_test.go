package dev

import (
	"path/filepath"
	"strings"
	"testing"

	"skerry.dev/skerry/proto/stored/storedtest"
)

func TestFixtures(t *testing.T) {
	size := Size{Regions: 2, Schedulers: 3, Nodes: 4}
	recordSize := func(cfg Config) error {
		_, err := record(cfg)
		return err
	}
	storedtest.Each(t, "dev-world", worldFormat, func(t *testing.T, dir string) {
		storedtest.Check(t, recordSize(Config{Dir: dir, Size: size}))
	}, func(t *testing.T, dir string) {
		err := recordSize(Config{Dir: dir})
		if err == nil || !strings.Contains(err.Error(), "--regions 2 --schedulers 3 --nodes 4") {
			t.Errorf("another size gave %v", err)
		}
		storedtest.Check(t, recordSize(Config{Dir: dir, Size: size}))

		storedtest.Edit(t, filepath.Join(dir, worldFile), storedtest.LaterJSON("format"))
		storedtest.Refused(t, dir, worldFile, func() error { return recordSize(Config{Dir: dir, Size: size}) })
	})
}
