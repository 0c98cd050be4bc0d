package volume

import (
	"log/slog"
	"net/http"
	"path/filepath"
	"syscall"
	"testing"

	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/region/stored/storedtest"
)

func TestFixtures(t *testing.T) {
	const id = "sjcaaaaaaaaaaaaaaaaaaaa"
	at := func(t *testing.T, dir string) *fixture {
		f := &fixture{T: t, home: NewHome(dir, slog.New(slog.DiscardHandler)), id: id}
		t.Cleanup(f.home.Close)
		return f
	}
	lastWrite := func(file uint64) *request {
		req := writing(file, &volumepb.Write{Data: []byte("hello"), Append: true})
		req.SandboxId, req.Sequence = "writer", 7
		return req
	}
	storedtest.Each(t, "volume", volumepb.Format, func(t *testing.T, dir string) {
		f := at(t, dir)
		storedtest.Check(t, f.home.Obey(&volumepb.Order{VolumeId: id, LimitBytes: 1 << 20}))
		file := f.make(f.make(root, "notes", syscall.S_IFDIR), "today", syscall.S_IFREG)
		f.want(0, lastWrite(file))
		f.want(0, &request{Inode: root, Name: []byte("link"), Kind: &volumepb.Request_Link{Link: file}})
		f.home.Close()
	}, func(t *testing.T, dir string) {
		f := at(t, dir)
		for _, path := range []string{"/notes/today", "/link"} {
			f.equal(f.http(http.MethodGet, "file?path="+path, "").Body.String(), "hello")
		}
		const file = root + 2
		f.want(0, lastWrite(file)) // it has a receipt, and so is not made again
		f.equal(f.read(file), "hello")
		storedtest.Check(t, f.home.use(id, func(v *volume) error {
			storedtest.Equal(t, []int64{v.limit, v.entries, v.data}, []int64{1 << 20, 3, block})
			return nil
		}))

		f.restart()
		header := filepath.Join(dir, id, headerFile)
		storedtest.Edit(t, header, storedtest.LaterMessage)
		storedtest.Refused(t, dir, header, func() error { return f.home.use(id, func(*volume) error { return nil }) })
	})
}
