// Package copier works out the layer that a Dockerfile's COPY or ADD adds to an image, by Docker's
// rules. It reads only trees in memory, so it needs no sandbox, and no link leads to a host's file.
package copier

import (
	"archive/tar"
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/moby/patternmatcher"
	symbolic "github.com/tonistiigi/dchapes-mode"

	"skerry.dev/skerry/node/rootfs"
)

// An Owner is a user and a group.
type Owner struct{ UID, GID int }

// A Copy is one instruction.
type Copy struct {
	Sources []Source
	To      *rootfs.Tree
	// Destination is absolute. A slash at its end makes it a directory.
	Destination string
	// Owner is nil to keep each file's.
	Owner *Owner
	// Mode is in octal, or as chmod takes it. Empty keeps each file's.
	Mode    string
	Exclude []string
}

// Digest names the layer by all but its times, which differ between two checkouts.
func (c *Copy) Digest(ctx context.Context) (string, error) {
	sum := sha256.New()
	err := c.write(ctx, sum, true)
	return fmt.Sprintf("%x", sum.Sum(nil)), err
}

// Write writes the layer.
func (c *Copy) Write(ctx context.Context, to io.Writer) error { return c.write(ctx, to, false) }

// A writer makes one pass over a Copy.
type writer struct {
	*Copy
	ctx       context.Context
	layer     *tar.Writer
	forDigest bool
	chmod     func(*tar.Header)
	excluded  *patternmatcher.PatternMatcher
	buffer    []byte

	directories map[string]bool        // that are in the layer
	firstNames  map[rootfs.File]string // of the regular files in it
	files       map[string]rootfs.File // by those names
}

func (c *Copy) write(ctx context.Context, to io.Writer, forDigest bool) (err error) {
	buffered := bufio.NewWriterSize(to, 256<<10)
	w := &writer{
		Copy: c, ctx: ctx, layer: tar.NewWriter(buffered), forDigest: forDigest, buffer: make([]byte, 64<<10),
		directories: map[string]bool{}, firstNames: map[rootfs.File]string{}, files: map[string]rootfs.File{},
	}
	if w.chmod, err = parseMode(c.Mode); err != nil {
		return err
	}
	if w.excluded, err = patternmatcher.New(c.Exclude); err != nil {
		return fmt.Errorf("--exclude: %w", err)
	}
	destination, err := c.To.RealPath(c.Destination)
	if err != nil {
		return err
	}
	for _, source := range c.Sources {
		if err := errors.Join(w.addSource(source, destination), source.File.Err()); err != nil {
			return err
		}
	}
	return errors.Join(w.layer.Close(), buffered.Flush())
}

func parseMode(text string) (func(*tar.Header), error) {
	if text == "" {
		return func(*tar.Header) {}, nil
	}
	if bits, err := strconv.ParseUint(text, 8, 12); err == nil {
		return func(h *tar.Header) { h.Mode = int64(bits) }, nil
	}
	changes, err := symbolic.Parse(text)
	if err != nil || strings.ContainsAny(text, "0123456789") {
		return nil, fmt.Errorf("--chmod takes a mode such as 644 or u+x, not %.40q", text)
	}
	return func(h *tar.Header) {
		mode := changes.Apply(h.FileInfo().Mode())
		h.Mode = int64(mode.Perm())
		for flag, bit := range map[fs.FileMode]int64{fs.ModeSetuid: 0o4000, fs.ModeSetgid: 0o2000, fs.ModeSticky: 0o1000} {
			if mode&flag != 0 {
				h.Mode |= bit
			}
		}
	}, nil
}

func (w *writer) addSource(s Source, destination string) error {
	if s.Unpack && isArchive(s.File) {
		if err := w.addArchive(s.File, destination); err != nil {
			return fmt.Errorf("the archive %.200s: %w", s.Name, err)
		}
		return nil
	}
	if s.File.IsDir() && !s.Whole {
		if err := w.makeDirectories(destination); err != nil {
			return err
		}
		return w.addChildren(s.File, destination, "")
	}
	if isExcluded, err := w.excluded.MatchesOrParentMatches(s.Name); isExcluded || err != nil {
		return err
	}
	isIntoDirectory := s.Whole || len(w.Sources) > 1 || strings.HasSuffix(w.Destination, "/") ||
		w.To.Lstat(destination).IsDir()
	dir, name := destination, path.Base(s.Name)
	if !isIntoDirectory {
		dir, name = path.Dir(destination), path.Base(destination)
	}
	err := w.makeDirectories(dir)
	for i, part := range split(s.Name)[:len(s.above)] {
		if err == nil {
			dir, err = w.addParent(s.above[i], path.Join(dir, part))
		}
	}
	if err != nil {
		return err
	}
	return w.add(s.File, path.Join(dir, name), s.Name)
}

// makeDirectories leaves those that exist as they are.
func (w *writer) makeDirectories(dir string) error {
	existing := w.To.Lstat(dir)
	if w.directories[dir] || existing.IsDir() {
		return nil
	}
	if existing.Exists() {
		return fmt.Errorf("%.200s is not a directory", dir)
	}
	if err := w.makeDirectories(path.Dir(dir)); err != nil {
		return err
	}
	return w.writeHeader(&tar.Header{Typeflag: tar.TypeDir, Name: dir, Mode: 0o755, ModTime: time.Now()})
}

// addParent copies a directory without its contents, unless it exists. It returns its real name.
func (w *writer) addParent(dir rootfs.File, name string) (string, error) {
	name, err := w.To.RealPath(name)
	if err != nil {
		return "", err
	}
	if w.directories[name] || w.To.Lstat(name).Exists() {
		return name, w.makeDirectories(name)
	}
	return name, w.writeHeader(dir.Header(name))
}

// addChildren takes the directory's name in the image, and the one that --exclude goes by.
func (w *writer) addChildren(dir rootfs.File, name, relative string) error {
	for base, child := range dir.Children() {
		childRelative := path.Join(relative, base)
		isExcluded, err := w.excluded.MatchesOrParentMatches(childRelative)
		switch {
		case err != nil:
		case !isExcluded:
			err = w.add(child, path.Join(name, base), childRelative)
		case w.excluded.Exclusions():
			err = w.addChildren(child, path.Join(name, base), childRelative)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *writer) add(f rootfs.File, name, relative string) (err error) {
	existing := w.To.Lstat(name)
	switch {
	case f.IsDir() && !existing.IsDir() && w.To.Stat(name).IsDir():
		// Such as /bin, which is a link on most systems.
		if name, err = w.To.RealPath(name); err != nil {
			return err
		}
		return w.addChildren(f, name, relative)
	case f.IsDir() && existing.Exists() && !existing.IsDir():
		return fmt.Errorf("%.200s is not a directory, so a directory cannot be copied onto it", name)
	case !f.IsDir() && existing.IsDir():
		return fmt.Errorf("%.200s is a directory, so a file cannot be copied onto it", name)
	}
	h := f.Header(name)
	if h.Typeflag != tar.TypeSymlink {
		w.chmod(h)
	}
	if f.IsRegular() {
		return w.addRegular(f, h)
	}
	if err := w.writeHeader(h); err != nil {
		return err
	}
	return w.addChildren(f, name, relative)
}

func (w *writer) addRegular(f rootfs.File, h *tar.Header) error {
	name := h.Name
	if first := w.firstNames[f]; w.files[first] == f { // unless a later source has replaced that
		if first == name {
			return nil
		}
		h.Typeflag, h.Linkname, h.Size = tar.TypeLink, first, 0
		return w.writeHeader(h)
	}
	if err := w.writeHeader(h); err != nil {
		return err
	}
	w.firstNames[f], w.files[name] = name, f
	return w.writeContents(f.Open())
}

// writeHeader gives an entry the Copy's owner.
func (w *writer) writeHeader(h *tar.Header) error {
	if w.Owner != nil {
		h.Uid, h.Gid = w.Owner.UID, w.Owner.GID
	}
	if w.forDigest {
		h.ModTime = time.Time{}
	}
	delete(w.files, h.Name)
	if h.Typeflag == tar.TypeDir {
		w.directories[h.Name] = true
	}
	h.Name = path.Join(".", h.Name)
	if h.Typeflag == tar.TypeLink {
		h.Linkname = path.Join(".", h.Linkname)
	}
	return errors.Join(context.Cause(w.ctx), w.layer.WriteHeader(h))
}

func (w *writer) writeContents(r io.Reader) error {
	_, err := io.CopyBuffer(w.layer, r, w.buffer)
	return err
}
