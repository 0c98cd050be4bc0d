package raftlog

import (
	"path/filepath"
	"testing"

	"skerry.dev/skerry/proto/stored/storedtest"
)

// The logs' own fixtures are opened by their state machines' tests.
func TestIncarnationFixtures(t *testing.T) {
	storedtest.Each(t, "era", incarnationFormat, func(t *testing.T, dir string) {
		storedtest.Check(t, writeIncarnation(dir, 7, true))
	}, func(t *testing.T, dir string) {
		incarnation, err := readIncarnation(dir)
		storedtest.Check(t, err)
		storedtest.Holds(t, incarnation, `number: 7 superseded: true`)

		storedtest.Edit(t, filepath.Join(dir, incarnationFile), storedtest.LaterMessage)
		storedtest.Refused(t, dir, filepath.Join(dir, incarnationFile), func() error {
			_, err := openIncarnation(Config{Dir: dir}, nil)
			return err
		})
	})
}
