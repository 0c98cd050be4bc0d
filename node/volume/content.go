package volume

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/region/transport/relay"
)

const (
	maxDepth = 64
	// stallTimeout is how long a client may send or read nothing.
	stallTimeout = time.Minute
)

// A call is one request of E2B's content API.
type call struct {
	v     *volume
	w     http.ResponseWriter
	r     *http.Request
	query url.Values
	path  string // clean and absolute
}

var contentRoutes = map[string]func(*call) error{
	"GET path": (*call).getInfo, "PATCH path": (*call).patch, "DELETE path": (*call).delete,
	"GET dir": (*call).listDir, "POST dir": (*call).makeDir,
	"GET file": (*call).download, "PUT file": (*call).upload,
}

// ServeContent answers /volumecontent/ID/*, from a gateway that has checked the token.
func (h *Home) ServeContent(w http.ResponseWriter, r *http.Request, volumeID string) {
	c := &call{w: w, r: r, query: r.URL.Query()}
	relay.Serve(w, r, func() *api.Error {
		serve := contentRoutes[r.Method+" "+path.Base(r.URL.Path)]
		if serve == nil {
			return api.Errorf(http.StatusNotFound, "a volume has no route %s %.100q", r.Method, r.URL.Path)
		}
		text := c.query.Get("path")
		if !isValidPath(text) {
			return badRequest("path is required, has at most %d bytes, and cannot hold a NUL or \"..\"", volumepb.MaxPath)
		}
		c.path = path.Clean("/" + text)
		err := h.use(volumeID, func(v *volume) error {
			select {
			case v.calls <- struct{}{}:
				defer func() { <-v.calls }()
			default:
				return api.Errorf(http.StatusTooManyRequests, "a volume takes at most %d requests at once; try again", maxCalls)
			}
			c.v = v
			return serve(c)
		})
		if err == nil {
			return nil
		}
		refusal := c.explain(err)
		if refusal.Code == http.StatusInternalServerError {
			h.logger.Error("serving a volume", "volume", volumeID, "error", err)
		}
		return refusal
	})
}

func isValidPath(text string) bool {
	if text == "" || len(text) > volumepb.MaxPath {
		return false
	}
	return !strings.Contains(text, "\x00") && !slices.Contains(namesOf(text), "..")
}

func badRequest(format string, args ...any) *api.Error {
	return api.Errorf(http.StatusBadRequest, format, args...)
}

func (c *call) explain(err error) *api.Error {
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return refusal
	}
	switch errno := errnoOf(err); errno {
	case errGone:
		return api.Errorf(http.StatusNotFound, "the volume has been deleted")
	case syscall.ENOENT, syscall.ESTALE:
		return api.Errorf(http.StatusNotFound, "path %.200q was not found in the volume", c.path)
	case syscall.EEXIST:
		return api.Errorf(http.StatusConflict, "path %.200q exists already", c.path)
	case syscall.EISDIR, syscall.ENOTDIR:
		return api.Errorf(http.StatusConflict, "path %.200q: %v", c.path, errno)
	case syscall.ELOOP, syscall.ENAMETOOLONG, syscall.EINVAL:
		return badRequest("path %.200q: %v", c.path, errno)
	case syscall.ENOSPC:
		return api.Errorf(http.StatusInsufficientStorage,
			"the volume or its node's disk is full; delete some files, or use a volume with a larger sizeMB")
	case errAway: // the gateway looks for its home
		return api.Errorf(http.StatusMisdirectedRequest,
			"it is moving or being restored, or its node is restarting or cut off")
	default:
		return api.Errorf(http.StatusInternalServerError,
			"the volume's node could not read or write it; its log has the cause")
	}
}

// number reads a parameter, which is fallback if it is absent.
func (c *call) number(name string, fallback uint32) (uint32, error) {
	if !c.query.Has(name) {
		return fallback, nil
	}
	n, err := strconv.ParseUint(c.query.Get(name), 10, 32)
	if err != nil {
		return 0, badRequest("%s must be a decimal number that fits in 32 bits", name)
	}
	return uint32(n), nil
}

// readOptions reads those of a new file or directory. like has what is left out.
func (c *call) readOptions(like *inode) (spec *volumepb.Make, force bool, err error) {
	mode, modeErr := c.number("mode", like.Mode&permissionBits)
	uid, uidErr := c.number("uid", like.Uid)
	gid, gidErr := c.number("gid", like.Gid)
	if c.query.Has("force") {
		if force, err = strconv.ParseBool(c.query.Get("force")); err != nil {
			err = badRequest("force must be true or false")
		}
	}
	spec = &volumepb.Make{Mode: like.Mode&syscall.S_IFMT | mode, Uid: uid, Gid: gid}
	return spec, force, errors.Join(modeErr, uidErr, gidErr, err, checkMode(mode))
}

func checkMode(mode uint32) error {
	if mode > permissionBits {
		return badRequest("mode must be from 0 to %d (%#o)", permissionBits, permissionBits)
	}
	return nil
}

func describe(at string, n *inode) api.VolumeEntry {
	e := api.VolumeEntry{
		Name: path.Base(at), Type: "file", Path: at, Size: n.Size,
		Mode: n.Mode & permissionBits, UID: n.Uid, GID: n.Gid, Target: string(n.Target),
		Atime: time.Unix(0, n.AtimeNs).UTC(), Mtime: time.Unix(0, n.MtimeNs).UTC(), Ctime: time.Unix(0, n.CtimeNs).UTC(),
	}
	if isDir(n) {
		e.Type = "directory"
	} else if isSymlink(n) {
		e.Type = "symlink"
	}
	return e
}

// exclusively does work under mu.
func (c *call) exclusively(work func() error) error {
	if c.r.Method == http.MethodGet {
		return c.v.locked(work)
	}
	return c.v.changing(contentAPI, work)
}

// answer describes the inode that work returns. It takes mu for that.
func (c *call) answer(status int, work func() (*inode, error)) error {
	var n *inode
	err := c.exclusively(func() (err error) {
		if n, err = work(); err != nil {
			return err
		}
		return c.v.files.complete(n)
	})
	if err == nil {
		c.w.Header().Set("Content-Type", "application/json")
		c.w.WriteHeader(status)
		_ = json.NewEncoder(c.w).Encode(describe(c.path, n)) // fails only if the client has left
	}
	return err
}

func (c *call) getInfo() error {
	return c.answer(http.StatusOK, func() (*inode, error) {
		at, err := c.v.files.existing(c.path, walk{})
		return at.inode, err
	})
}

func (c *call) patch() error {
	var body api.VolumeMetadata
	if err := json.NewDecoder(io.LimitReader(c.body(), 4<<10)).Decode(&body); err != nil {
		return badRequest("the body must be a JSON object with the numbers uid, gid or mode: %v", err)
	}
	change := &volumepb.Change{Uid: body.UID, Gid: body.GID, Mode: body.Mode}
	if err := checkMode(change.GetMode()); err != nil {
		return err
	}
	return c.answer(http.StatusOK, func() (*inode, error) {
		at, err := c.v.files.existing(c.path, walk{follow: true})
		if err != nil {
			return nil, err
		}
		return at.inode, c.v.files.change(at.inode, change)
	})
}

func (c *call) delete() error {
	if c.path == "/" {
		return badRequest("a volume's top directory cannot be removed; delete the volume, or what is in it")
	}
	err := c.exclusively(func() error {
		at, err := c.v.files.existing(c.path, walk{})
		if err != nil {
			return err
		}
		return c.v.files.update(func(t *tree) error {
			t.unlink(at.dir, at.name, at.inode, "")
			return nil
		})
	})
	if err == nil {
		c.w.WriteHeader(http.StatusNoContent)
	}
	return err
}

func (c *call) makeDir() error {
	spec, force, err := c.readOptions(&inode{Mode: syscall.S_IFDIR | 0o755, Uid: defaultOwner, Gid: defaultOwner})
	if err != nil {
		return err
	}
	how := walk{follow: force}
	if force {
		how.parents = spec
	}
	return c.answer(http.StatusCreated, func() (*inode, error) {
		switch at, err := c.v.files.resolve(c.path, how); {
		case err != nil:
			return nil, err
		case at.inode == nil:
			return c.v.files.make(at.dir, at.name, spec)
		case force && isDir(at.inode):
			return at.inode, nil
		default:
			return nil, syscall.EEXIST
		}
	})
}

// listDir streams, since a tree can have a million names.
func (c *call) listDir() error {
	depth, err := c.number("depth", 1)
	if err != nil || depth < 1 || depth > maxDepth {
		return badRequest("depth must be from 1 to %d", maxDepth)
	}
	var top pathEnd
	err = c.v.locked(func() (err error) {
		top, err = c.v.files.existing(c.path, walk{follow: true})
		return err
	})
	if err != nil {
		return err
	}
	if !isDir(top.inode) {
		return api.Errorf(http.StatusNotFound, "path %.200q is not a directory", c.path)
	}
	c.w.Header().Set("Content-Type", "application/json")
	out, done := c.output()
	defer done()
	fmt.Fprint(out, "[")
	separator := ""
	err = c.v.visit(c.path, top.Number, depth, func(entry api.VolumeEntry) error {
		fmt.Fprint(out, separator)
		separator = ","
		return json.NewEncoder(out).Encode(entry)
	})
	if err != nil {
		panic(http.ErrAbortHandler) // a clean end would look like the whole of it
	}
	fmt.Fprint(out, "]")
	return nil
}

// visit takes mu for each page. It follows no symbolic links.
func (v *volume) visit(at string, dir uint64, depth uint32, show func(api.VolumeEntry) error) error {
	if depth == 0 {
		return nil
	}
	var after []byte
	for {
		page, err := v.listPage(dir, after)
		if errno := errnoOf(err); errno == syscall.ENOENT || errno == syscall.ESTALE {
			return nil // it has been removed meanwhile
		}
		if err != nil || len(page) == 0 {
			return err
		}
		for _, c := range page {
			below := path.Join(at, string(c.name))
			if err := show(describe(below, c.inode)); err != nil {
				return err
			}
			if !isDir(c.inode) {
				continue
			}
			if err := v.visit(below, c.Number, depth-1, show); err != nil {
				return err
			}
		}
		after = page[len(page)-1].name
	}
}

// listPage returns some of a directory's children, with their sizes and times. It takes mu.
func (v *volume) listPage(dir uint64, after []byte) (page []child, err error) {
	const pageSize = 64
	err = v.locked(func() (err error) {
		page, err = v.files.list(dir, after, pageSize)
		for _, c := range page {
			err = errors.Join(err, v.files.complete(c.inode))
		}
		return err
	})
	return page, err
}
