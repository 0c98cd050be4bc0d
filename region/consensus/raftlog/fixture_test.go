package raftlog

import (
	"path/filepath"
	"testing"

	"skerry.dev/skerry/proto/stored/storedtest"
)

// The logs' own fixtures are opened by their state machines' tests.
func TestEraFixtures(t *testing.T) {
	storedtest.Each(t, "era", eraFormat, func(t *testing.T, dir string) {
		storedtest.Check(t, writeEra(dir, 7, true))
	}, func(t *testing.T, dir string) {
		era, err := readEra(dir)
		storedtest.Check(t, err)
		storedtest.Holds(t, era, `number: 7 superseded: true`)

		storedtest.Edit(t, filepath.Join(dir, eraFile), storedtest.LaterMessage)
		storedtest.Refused(t, dir, filepath.Join(dir, eraFile), func() error { _, err := openEra(Config{Dir: dir}, nil); return err })
	})
}
