package volume

import (
	"errors"
	"io"
	"net/http"
	"syscall"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/volumepb"
)

// download keeps the data open, so a file that is replaced meanwhile still arrives whole.
func (c *call) download() error {
	var at pathEnd
	var data fileData
	err := c.v.locked(func() (err error) {
		at, err = c.v.files.existing(c.path, walk{follow: true})
		if err != nil {
			return err
		}
		if isDir(at.inode) {
			return api.Errorf(http.StatusNotFound, "path %.200q is a directory, not a file", c.path)
		}
		data, err = c.v.files.openData(at.inode)
		return err
	})
	if err != nil {
		return err
	}
	defer data.Close()
	c.w.Header().Set("Content-Type", "application/octet-stream")
	out, done := c.output()
	defer done()
	// Without a time, since one to the second would let a cache keep an old file.
	http.ServeContent(out, c.r, "", time.Time{}, data)
	return nil
}

// upload fills an orphan, which gets the name only once it is whole and on disk.
func (c *call) upload() error {
	var n *inode
	err := c.exclusively(func() error {
		_, spec, err := c.target()
		if err != nil {
			return err
		}
		if c.r.ContentLength > c.v.files.limit {
			return syscall.ENOSPC
		}
		if err := c.v.files.makeRoom(1, max(c.r.ContentLength, 0)); err != nil {
			return err
		}
		err = c.v.files.update(func(t *tree) error {
			n = t.newInode(spec)
			t.save(n)
			t.orphan(n, "")
			return nil
		})
		if err == nil {
			c.v.files.uploads[n.Number] = true
		}
		return err
	})
	if err != nil {
		return err
	}
	defer func() {
		c.v.mu.Lock()
		defer c.v.mu.Unlock()
		delete(c.v.files.uploads, n.Number)
		c.v.sweepSoon()
	}()
	if err := c.fill(n); err != nil {
		return err
	}
	return c.answer(http.StatusCreated, func() (*inode, error) {
		at, _, err := c.target()
		if err != nil {
			return nil, err
		}
		return n, c.v.files.update(func(t *tree) error {
			if at.inode != nil {
				t.unlink(at.dir, at.name, at.inode, "")
			}
			t.unorphan(n.Number)
			t.attach(at.dir, at.name, n)
			return nil
		})
	})
}

// target returns where an upload may go now, and what it is to be. A file that is
// replaced passes on its owner and mode.
func (c *call) target() (at pathEnd, spec *volumepb.Make, err error) {
	spec, force, err := c.readOptions(&inode{Mode: syscall.S_IFREG | 0o644, Uid: defaultOwner, Gid: defaultOwner})
	if err != nil {
		return at, nil, err
	}
	how := walk{follow: true}
	if force {
		how.parents = &volumepb.Make{Mode: syscall.S_IFDIR | 0o755, Uid: spec.Uid, Gid: spec.Gid}
	}
	at, err = c.v.files.resolve(c.path, how)
	switch {
	case err != nil, at.inode == nil:
	case isDir(at.inode):
		err = syscall.EISDIR
	case c.query.Has("force") && !force: // the SDKs say that a plain write replaces
		err = syscall.EEXIST
	default:
		spec, _, err = c.readOptions(at.inode)
	}
	return at, spec, err
}

func (c *call) fill(n *inode) error {
	body := c.body()
	buffer := make([]byte, 64<<10)
	for {
		count, readErr := body.Read(buffer)
		if count > 0 {
			write := &volumepb.Write{Data: buffer[:count], Append: true}
			if err := c.v.writing(func() error { return c.v.files.write(n, write) }); err != nil {
				return err
			}
		}
		if errors.Is(readErr, io.EOF) {
			return c.v.files.sync(n.Number)
		}
		if readErr != nil {
			return badRequest("the upload broke off, and nothing was changed: %v", readErr)
		}
	}
}

// body fails once the client has stalled.
func (c *call) body() io.Reader { return deadlineReader{c.r.Body, http.NewResponseController(c.w)} }

type deadlineReader struct {
	body io.Reader
	conn *http.ResponseController
}

func (r deadlineReader) Read(p []byte) (int, error) {
	_ = r.conn.SetReadDeadline(time.Now().Add(stallTimeout))
	defer r.conn.SetReadDeadline(time.Time{}) //nolint:errcheck // the connection may have ended
	return r.body.Read(p)
}

// output is body's counterpart. done leaves the connection fit for another call.
func (c *call) output() (_ http.ResponseWriter, done func()) {
	conn := http.NewResponseController(c.w)
	return deadlineWriter{c.w, conn}, func() { _ = conn.SetWriteDeadline(time.Time{}) }
}

type deadlineWriter struct {
	http.ResponseWriter
	conn *http.ResponseController
}

func (w deadlineWriter) Write(p []byte) (int, error) {
	_ = w.conn.SetWriteDeadline(time.Now().Add(stallTimeout))
	return w.ResponseWriter.Write(p)
}
