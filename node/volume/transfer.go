package volume

import (
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/volumepb"
)

// download holds the data open, so a file that is replaced meanwhile still arrives whole.
func (c *call) download() error {
	var at spot
	var f *os.File
	err := c.locked(func() (err error) {
		at, err = c.existing(c.path, walk{follow: true})
		if err != nil {
			return err
		}
		if isDir(at.inode) {
			return api.Errorf(http.StatusNotFound, "path %.200q is a directory, not a file", c.path)
		}
		f, err = c.openData(at.inode)
		return err
	})
	if err != nil {
		return err
	}
	var content io.ReadSeeker = strings.NewReader("")
	if f != nil {
		defer f.Close()
		content = f
	}
	c.w.Header().Set("Content-Type", "application/octet-stream")
	out, done := c.output()
	defer done()
	// Without a time, since one to the second would let a cache keep an old file.
	http.ServeContent(out, c.r, "", time.Time{}, content)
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
		if c.r.ContentLength > c.limit {
			return syscall.ENOSPC
		}
		if err := c.makeRoom(1, max(c.r.ContentLength, 0)); err != nil {
			return err
		}
		err = c.update(func(t *tree) error {
			n = t.newInode(spec)
			t.save(n)
			t.orphan(n, "")
			return nil
		})
		if err == nil {
			c.uploads[n.Number] = true
		}
		return err
	})
	if err != nil {
		return err
	}
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.uploads, n.Number)
		c.sweepSoon()
	}()
	if err := c.fill(n); err != nil {
		return err
	}
	return c.answer(http.StatusCreated, func() (*inode, error) {
		at, _, err := c.target()
		if err != nil {
			return nil, err
		}
		return n, c.update(func(t *tree) error {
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
func (c *call) target() (at spot, spec *volumepb.Make, err error) {
	spec, force, err := c.readOptions(&inode{Mode: syscall.S_IFREG | 0o644, Uid: defaultOwner, Gid: defaultOwner})
	if err != nil {
		return at, nil, err
	}
	how := walk{follow: true}
	if force {
		how.parents = &volumepb.Make{Mode: syscall.S_IFDIR | 0o755, Uid: spec.Uid, Gid: spec.Gid}
	}
	switch at, err = c.resolve(c.path, how); {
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
	body, buffer := c.body(), make([]byte, 64<<10)
	for {
		count, readErr := body.Read(buffer)
		if count > 0 {
			if err := c.writing(func() error { return c.write(n, &volumepb.Write{Data: buffer[:count], Append: true}) }); err != nil {
				return err
			}
		}
		if errors.Is(readErr, io.EOF) {
			return c.sync(n.Number)
		}
		if readErr != nil {
			return badRequest("the upload broke off, and nothing was changed: %v", readErr)
		}
	}
}

// body fails once the client has stalled.
func (c *call) body() io.Reader { return patientReader{c.r.Body, http.NewResponseController(c.w)} }

type patientReader struct {
	body io.Reader
	conn *http.ResponseController
}

func (r patientReader) Read(p []byte) (int, error) {
	_ = r.conn.SetReadDeadline(time.Now().Add(stallTimeout))
	defer r.conn.SetReadDeadline(time.Time{}) //nolint:errcheck // the connection may have ended
	return r.body.Read(p)
}

// output is body's counterpart. done leaves the connection fit for another call.
func (c *call) output() (_ http.ResponseWriter, done func()) {
	conn := http.NewResponseController(c.w)
	return patientWriter{c.w, conn}, func() { _ = conn.SetWriteDeadline(time.Time{}) }
}

type patientWriter struct {
	http.ResponseWriter
	conn *http.ResponseController
}

func (w patientWriter) Write(p []byte) (int, error) {
	_ = w.conn.SetWriteDeadline(time.Now().Add(stallTimeout))
	return w.ResponseWriter.Write(p)
}
