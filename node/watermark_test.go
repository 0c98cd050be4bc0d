package node

import (
	"path/filepath"
	"testing"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored/storedtest"
)

func TestWatermarkFixture(t *testing.T) {
	storedtest.Each(t, "watermark", nodepb.Format, func(t *testing.T, dir string) {
		w, err := openWatermark(dir)
		storedtest.Check(t, err)
		w.raise(1798270169000)
		w.raise(5)
		storedtest.Check(t, w.store())
	}, func(t *testing.T, dir string) {
		w, err := openWatermark(dir)
		storedtest.Check(t, err)
		storedtest.Equal(t, w.value.Load(), 1798270169000)

		storedtest.Edit(t, filepath.Join(dir, watermarkFile), storedtest.LaterMessage)
		storedtest.Refused(t, dir, watermarkFile, func() error {
			_, err := openWatermark(dir)
			return err
		})
	})
}
