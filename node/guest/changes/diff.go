package changes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/api"
)

// maxChanges bounds a reply.
const maxChanges = 50_000

var errFull = errors.New("too many changes")

// ServeHTTP serves guestpb.DiffPath.
func (t *Tracker) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	diff, err := t.Diff(r.Context(), r.FormValue("since"), cmp.Or(r.FormValue("path"), "/"))
	if err != nil {
		api.Errorf(http.StatusConflict, "the files cannot be compared: %v", err).Write(w)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(diff) // fails only if the client has left
}

// Diff lists what has changed at or under an absolute path, since the mark with
// that name. With no name, that is what the sandbox started from.
func (t *Tracker) Diff(ctx context.Context, since, under string) (api.Diff, error) {
	then := t.find(since)
	switch {
	case then == nil && since == api.SinceFork:
		return api.Diff{}, errors.New("the sandbox has been part of no fork since it booted")
	case then == nil:
		return api.Diff{}, fmt.Errorf(
			"that snapshot is not one of the last %d in the sandbox's own past since it booted", maxMarks)
	case then.err != nil:
		return api.Diff{}, then.err
	}
	s, err := t.newScan(ctx)
	if err != nil {
		return api.Diff{}, err
	}
	now, err := s.all(then.root)
	if err != nil {
		return api.Diff{}, err
	}
	under = strings.TrimRight(path.Clean(under), "/") + "/"
	c := &comparison{scan: s, since: then.at, under: under, changes: []api.Change{}}
	if err = c.compare(".", then.root, now); errors.Is(err, errFull) {
		return api.Diff{Changes: c.changes, Truncated: true}, nil
	}
	return api.Diff{Changes: c.changes}, err
}

type comparison struct {
	*scan
	since   int64
	under   string // with a slash at each end
	changes []api.Change
}

// compare takes two listings of a directory. nil means as in the image.
func (c *comparison) compare(name string, then, now *directory) error {
	inside := strings.TrimSuffix(path.Join("/", name), "/") + "/"
	isUntouched := then == nil && now == nil
	isAskedFor := strings.HasPrefix(inside, c.under) || strings.HasPrefix(c.under, inside)
	if isUntouched || then == unlisted || now == unlisted || !isAskedFor {
		return c.ctx.Err()
	}
	before, errBefore := c.entriesOf(name, then)
	after, errAfter := c.entriesOf(name, now)
	err := errors.Join(errBefore, errAfter, c.ctx.Err())
	for err == nil && len(before)+len(after) > 0 {
		switch {
		case len(after) == 0 || len(before) > 0 && before[0].name < after[0].name:
			err = c.removed(name, before[0], then)
			before = before[1:]
		case len(before) == 0 || after[0].name < before[0].name:
			err = c.added(name, after[0], now)
			after = after[1:]
		default:
			err = c.kept(name, before[0], after[0], then, now)
			before, after = before[1:], after[1:]
		}
	}
	return err
}

func (c *comparison) entriesOf(name string, d *directory) ([]entry, error) {
	if d == nil {
		return c.list(c.image, name)
	}
	return d.entries, nil
}

func (d *directory) child(name string) *directory {
	if d == nil {
		return nil
	}
	return d.written[name]
}

func (c *comparison) removed(dir string, e entry, then *directory) error {
	if err := c.report(dir, e, api.Removed); err != nil || e.kind != unix.DT_DIR {
		return err
	}
	return c.compare(path.Join(dir, e.name), then.child(e.name), nothing)
}

func (c *comparison) added(dir string, e entry, now *directory) error {
	if err := c.report(dir, e, api.Added); err != nil || e.kind != unix.DT_DIR {
		return err
	}
	return c.compare(path.Join(dir, e.name), nothing, now.child(e.name))
}

// kept looks at a name that is in both listings.
func (c *comparison) kept(dir string, was, is entry, then, now *directory) error {
	name := path.Join(dir, is.name)
	switch {
	case was.kind == unix.DT_DIR && is.kind == unix.DT_DIR:
		return c.compare(name, then.child(is.name), now.child(is.name))
	case was.kind == unix.DT_DIR || is.kind == unix.DT_DIR:
		if err := c.removed(dir, was, then); err != nil {
			return err
		}
		return c.added(dir, is, now)
	}
	stat, ok := lstat(c.root, name)
	if !ok {
		return nil
	}
	var isChanged bool
	if then == nil {
		isChanged = !c.isPristine(name, &stat)
	} else {
		// A file keeps its ctime when a directory above it is moved into another's place.
		isChanged = stat.Ctim.Nano() > c.since || was.inode != is.inode
	}
	if isChanged {
		return c.report(dir, is, api.Changed)
	}
	return nil
}

var kindNames = map[uint8]string{unix.DT_REG: "file", unix.DT_DIR: "directory", unix.DT_LNK: "symlink"}

func (c *comparison) report(dir string, e entry, change string) error {
	name := path.Join("/", dir, e.name)
	if !strings.HasPrefix(name+"/", c.under) {
		return nil
	}
	if len(c.changes) == maxChanges {
		return errFull
	}
	c.changes = append(c.changes, api.Change{Path: name, Change: change, Type: cmp.Or(kindNames[e.kind], "other")})
	return nil
}
