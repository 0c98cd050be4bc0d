package certs

import (
	"path/filepath"
	"testing"

	"skerry.dev/skerry/proto/stored/storedtest"
)

// The version is all that is ours in the directory. certmagic reads the rest.
func TestFixtures(t *testing.T) {
	storedtest.Each(t, "acme", storageFormat, func(t *testing.T, dir string) {
		storedtest.Check(t, openStorage(dir))
	}, func(t *testing.T, dir string) {
		storedtest.Check(t, openStorage(dir))
		storedtest.Edit(t, filepath.Join(dir, "format"), func([]byte) []byte { return []byte("99\n") })
		storedtest.Refused(t, dir, filepath.Join(dir, "format"), func() error { return openStorage(dir) })
	})
}
