package dev

import (
	"path/filepath"
	"strings"
	"testing"

	"skerry.dev/skerry/proto/stored/storedtest"
)

func TestFixtures(t *testing.T) {
	shape := Shape{Regions: 2, Schedulers: 3, Nodes: 4}
	storedtest.Each(t, "dev-world", shapeFormat, func(t *testing.T, dir string) {
		storedtest.Check(t, keepShape(Config{Dir: dir, Shape: shape}))
	}, func(t *testing.T, dir string) {
		if err := keepShape(Config{Dir: dir}); err == nil || !strings.Contains(err.Error(), "--regions 2 --schedulers 3 --nodes 4") {
			t.Errorf("another shape gave %v", err)
		}
		storedtest.Check(t, keepShape(Config{Dir: dir, Shape: shape}))

		storedtest.Edit(t, filepath.Join(dir, shapeFile), storedtest.LaterJSON("format"))
		storedtest.Refused(t, dir, shapeFile, func() error { return keepShape(Config{Dir: dir, Shape: shape}) })
	})
}
