package build

import (
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/proto/stored/storedtest"
)

// openTestBlobs returns a cache of 1 MB.
func openTestBlobs(t *testing.T, dir string) *blobs {
	b, err := openBlobs(dir, 1, diskspace.NewLedger(dir), slog.Default())
	storedtest.Check(t, err)
	return b
}

// textOf returns "" for a key that has nothing.
func textOf(t *testing.T, b *blobs, key string) (text, id string) {
	found := b.get(t.Context(), key)
	if found == nil {
		return "", ""
	}
	defer found.Close()
	data, err := io.ReadAll(found)
	storedtest.Check(t, err)
	return string(data), found.id
}

func TestTheCacheOutlastsARestart(t *testing.T) {
	dir := t.TempDir()
	b := openTestBlobs(t, dir)
	putText(t, b, "key", "old")
	id := putText(t, b, "key", "new")
	storedtest.Check(t, os.WriteFile(filepath.Join(b.dir, partialPrefix+"1"), []byte("cut sh"), 0o600))

	b = openTestBlobs(t, dir)
	files, _ := os.ReadDir(b.dir)
	if text, keptID := textOf(t, b, "key"); text != "new" || keptID != id || len(files) != 1 {
		t.Errorf("%q as %s, not %s, among %d files", text, keptID, id, len(files))
	}
}

func TestTheLeastLatelyUsedBlobGivesWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openTestBlobs(t, t.TempDir())
		large := strings.Repeat("x", 300<<10)
		for _, key := range []string{"open", "used", "unused"} {
			putText(t, b, key, large)
		}
		defer b.get(t.Context(), "open").Close()
		textOf(t, b, "unused")
		textOf(t, b, "used")
		time.Sleep(2 * freshFor)
		putText(t, b, "new", large)
		for key, isKept := range map[string]bool{"open": true, "used": true, "unused": false, "new": true} {
			if text, _ := textOf(t, b, key); (text == large) != isKept {
				t.Errorf("%s has %d bytes", key, len(text))
			}
		}
	})
}

func TestCacheFixtures(t *testing.T) {
	storedtest.Each(t, "build-cache", blobsFormat, func(t *testing.T, dir string) {
		putText(t, openTestBlobs(t, dir), uploadKey("t", "hash"), "files")
	}, func(t *testing.T, dir string) {
		if text, _ := textOf(t, openTestBlobs(t, dir), uploadKey("t", "hash")); text != "files" {
			t.Errorf("%q", text)
		}
	})
}
