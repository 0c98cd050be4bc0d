package volume

import (
	"net/http"
	"path/filepath"
	"syscall"
	"testing"

	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/stored/storedtest"
	"skerry.dev/skerry/proto/volumepb"
)

func TestFixtures(t *testing.T) {
	const id = "sjcaaaaaaaaaaaaaaaaaaaa"
	at := func(t *testing.T, dir string) *fixture {
		return &fixture{T: t, home: openTestHome(t, dir, newRegion(t).join(), quick), id: id}
	}
	record := &volumepb.Volume{Id: id, Tenant: "acme", Name: "data", LimitBytes: 1 << 20}
	lastWrite := func(file uint64) *request {
		req := writing(file, &volumepb.Write{Data: []byte("hello"), Append: true})
		req.SandboxId, req.Sequence = "writer", 7
		return req
	}
	storedtest.Each(t, "volume", volumepb.Format, func(t *testing.T, dir string) {
		f := at(t, dir)
		f.execute(&volumepb.Order{VolumeId: id, LimitBytes: 1 << 20})
		f.confirm(record)
		file := f.make(f.make(root, "notes", syscall.S_IFDIR), "today", syscall.S_IFREG)
		f.want(0, lastWrite(file))
		f.want(0, &request{Inode: root, Name: []byte("link"), Kind: &volumepb.Request_Link{Link: file}})
		f.mount("holder").lock(file)
		f.home.Close()
	}, func(t *testing.T, dir string) {
		f := at(t, dir)
		hasLocks := f.home.volume(id).header.get().Format >= 2
		f.confirm(record)
		for _, path := range []string{"/notes/today", "/link"} {
			f.equal(f.http(http.MethodGet, "file?path="+path, "").Body.String(), "hello")
		}
		const file = root + 2
		f.want(0, lastWrite(file)) // it has a receipt, and so is not made again
		f.equal(f.read(file), "hello")
		storedtest.Check(t, f.home.use(id, func(v *volume) error {
			storedtest.Equal(t, []int64{v.files.limit, v.files.entries, v.files.data}, []int64{1 << 20, 3, block})
			return nil
		}))

		f.equal(f.mount("another").lock(file).Conflict != nil, hasLocks)

		// It gets a copy, although the store has never heard of it.
		f.awaitCopy()
		f.equal(f.restored().contents(), f.contents())

		f.home.Close()
		header := filepath.Join(dir, id, headerFile)
		storedtest.Edit(t, header, storedtest.LaterMessage)
		storedtest.Refused(t, dir, header, func() error {
			f.restart()
			return f.home.use(id, func(*volume) error { return nil })
		})
	})
}

func TestFixturesOfCopies(t *testing.T) {
	record := &volumepb.Volume{Id: "sjcaaaaaaaaaaaaaaaaaaaa", Tenant: "acme", Name: "data", LimitBytes: 1 << 20}
	storedtest.Each(t, "volume-copy", store.Format, func(t *testing.T, dir string) {
		f := &fixture{T: t, home: openTestHome(t, t.TempDir(), regionAt(t, dir).join(), quick), id: record.Id}
		f.execute(&volumepb.Order{VolumeId: f.id, LimitBytes: record.LimitBytes})
		f.confirm(record)
		file := f.make(f.make(root, "notes", syscall.S_IFDIR), "today", syscall.S_IFREG)
		f.write(file, 2*copyBlock, []byte("after a hole"))
		f.mount("holder").lock(file)
		f.home.Close()
	}, func(t *testing.T, dir string) {
		r := &region{T: t, dir: dir}
		listed := r.node(record.Id).execute(&volumepb.Order{ListAfter: new("")}).Copies
		storedtest.Holds(t, listed[0].Volume,
			`id: "sjcaaaaaaaaaaaaaaaaaaaa" tenant: "acme" name: "data" limit_bytes: 1048576`)
		f := r.node(record.Id)
		f.equal(f.arrive(record, true).MayLackWrites, false)
		want := string(make([]byte, 2*copyBlock)) + "after a hole"
		f.equal(f.http(http.MethodGet, "file?path=/notes/today", "").Body.String(), want)
		f.equal(f.mount("another").lock(root+2).Conflict != nil, true)
	})
}
