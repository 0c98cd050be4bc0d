package files

import (
	"io"
	"sync"

	"skerry.dev/skerry/node/fileapi"
	"skerry.dev/skerry/node/isolate/state"
)

type copyBuffer [128 << 10]byte

var copyBuffers = sync.Pool{New: func() any { return new(copyBuffer) }}

// An upload is contents that no file has yet. They take their room on the disk as they arrive.
type upload struct {
	files *FS
	id    uint64
	size  int64
	// staged is how much of it FS.staged counts.
	staged int64
}

// receive stores content, which may be slow, without keeping others from the files. Pass the upload to land.
func (f *FS) receive(content io.Reader) (*upload, error) {
	u := &upload{files: f}
	err := f.withTree(func() error {
		u.id = f.tree.newID()
		if f.uploading == nil {
			f.uploading = map[uint64]bool{}
		}
		f.uploading[u.id] = true
		return nil
	})
	if err != nil {
		return nil, err
	}
	buffer := copyBuffers.Get().(*copyBuffer)
	defer copyBuffers.Put(buffer)
	err = fileapi.CopyInBulk(u, content, buffer[:])
	if err == nil && u.size == 0 {
		_, err = u.Write(nil)
	}
	if err != nil {
		f.discard([]*upload{u})
		return nil, err
	}
	return u, nil
}

func (u *upload) Write(p []byte) (int, error) {
	f := u.files
	run := state.Run{Offset: u.size, Data: p}
	err := f.withTree(func() error {
		if err := f.checkRoom(usage{bytes: int64(len(p))}); err != nil {
			return err
		}
		f.staged += int64(len(p))
		u.size += int64(len(p))
		u.staged = u.size
		return f.write(state.Patch(keyOf(contentsPrefix, u.id), u.size, run))
	})
	return len(p), err
}

// fill gives a version the upload's contents.
func (u *upload) fill(v *version) *version {
	v.Contents = u.id
	v.Size = u.size
	return v
}

// land commits a batch that gives uploads to files. If that fails, they are discarded.
func (f *FS) land(uploads []*upload, plan func(*batch) error) error {
	err := f.change(func(b *batch) error {
		f.unstage(uploads) // the batch counts them from now on
		return plan(b)
	})
	if err != nil {
		f.discard(uploads)
	}
	return err
}

// unstage needs mu. The uploads keep their sizes, and it may be repeated.
func (f *FS) unstage(uploads []*upload) {
	for _, u := range uploads {
		f.staged -= u.staged
		u.staged = 0
		delete(f.uploading, u.id)
	}
	if len(f.uploading) == 0 {
		f.uploading = nil // a map never shrinks
	}
}

func (f *FS) discard(uploads []*upload) {
	var deletions []state.Change
	for _, u := range uploads {
		deletions = append(deletions, state.Delete(keyOf(contentsPrefix, u.id)))
	}
	_ = f.withTree(func() error { return f.write(deletions...) }) // or the next load removes them
	f.mu.Lock()
	defer f.mu.Unlock()
	f.unstage(uploads)
}
