// Package buildcontext finds and packs the files that a Dockerfile reads.
package buildcontext

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"skerry.dev/skerry/proto/dockerfile"
)

// A Context is the directory that a Dockerfile copies from. Nothing outside it is read,
// whatever the Dockerfile or a link says.
type Context struct {
	root    *os.Root
	ignored *patternmatcher.PatternMatcher
}

// Open also reads the list of ignored files: the Dockerfile's own, or else the directory's.
func Open(dir, dockerfile string) (_ *Context, err error) {
	list := dockerfile + ".dockerignore"
	if _, err := os.Stat(list); err != nil {
		list = filepath.Join(dir, ".dockerignore")
	}
	text, err := ReadText(list)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	c := &Context{}
	patterns, err := ignorefile.ReadAll(strings.NewReader(text))
	if err == nil {
		c.ignored, err = patternmatcher.New(patterns)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", list, err)
	}
	c.root, err = os.OpenRoot(dir)
	return c, err
}

// Close is called once the build's files have been written.
func (c *Context) Close() error { return c.root.Close() }

// find returns what has to be packed for a source. A pattern may match nothing.
func (c *Context) find(source string) ([]string, error) {
	_, err := c.root.Stat(source)
	switch {
	case err == nil:
		return []string{source}, nil
	case !dockerfile.IsPattern(source):
		return nil, fmt.Errorf("the context has no %q: %w", source, err)
	}
	parts := strings.Split(source, "/")
	if i := slices.Index(parts, "**"); i >= 0 { // the build looks at any depth below
		source = dockerfile.CleanSource(path.Join(parts[:i]...))
	}
	return fs.Glob(c.root.FS(), source)
}

// pack writes what a source names as a tar archive. Without times, that is the same in every checkout.
func (c *Context) pack(to io.Writer, source string, withTimes bool) error {
	matches, err := c.find(source)
	if err != nil {
		return err
	}
	p := &packer{Context: c, w: tar.NewWriter(to), withTimes: withTimes, above: map[string]bool{".": true}}
	for _, match := range matches {
		if err := p.packMatch(match); err != nil {
			return err
		}
	}
	if p.count == 0 && !dockerfile.IsPattern(source) {
		return fmt.Errorf(".dockerignore leaves nothing of %q", source)
	}
	return p.w.Close()
}

type packer struct {
	*Context
	w         *tar.Writer
	withTimes bool
	count     int
	above     map[string]bool // the directories that have been packed
}

// packMatch follows a link that is itself a match, as Docker does, but none inside a directory.
func (p *packer) packMatch(match string) error {
	if _, err := p.root.Stat(match); errors.Is(err, fs.ErrNotExist) { // a link to nothing
		return nil
	}
	return fs.WalkDir(p.root.FS(), match, func(name string, entry fs.DirEntry, err error) error {
		ignored, _ := p.ignored.MatchesOrParentMatches(name)
		switch ignored = ignored && name != "."; {
		case err != nil && !ignored:
			return err
		case ignored && err == nil && entry.IsDir() && !p.ignored.Exclusions():
			return fs.SkipDir
		case ignored:
			return nil
		}
		p.count++
		info, err := entry.Info()
		if err != nil {
			return err
		}
		return p.packOne(name, info)
	})
}

// packAbove packs a directory without its contents, for COPY --parents.
func (p *packer) packAbove(dir string) error {
	if p.above[dir] {
		return nil
	}
	info, err := p.root.Stat(dir)
	if err != nil {
		return err
	}
	return p.packOne(dir, info)
}

func (p *packer) packOne(name string, info fs.FileInfo) error {
	err := p.packAbove(path.Dir(name))
	if info.IsDir() {
		p.above[name] = true
	}
	var target string
	if err == nil && info.Mode().Type() == fs.ModeSymlink {
		target, err = p.root.Readlink(name)
	} else if err == nil && !info.IsDir() && !info.Mode().IsRegular() {
		return nil // such as an editor's socket
	}
	if err != nil {
		return err
	}
	found, err := tar.FileInfoHeader(info, target)
	if err != nil {
		return err
	}
	h := &tar.Header{
		Typeflag: found.Typeflag,
		Name:     name,
		Linkname: filepath.ToSlash(target),
		Size:     found.Size,
		Mode:     found.Mode,
	}
	if runtime.GOOS == "windows" {
		h.Mode = h.Mode&0o755 | 0o111 // as Docker does, since nothing there says which files are programs
	}
	if p.withTimes {
		h.ModTime = found.ModTime.Truncate(time.Second)
	}
	if err := p.w.WriteHeader(h); err != nil || h.Typeflag != tar.TypeReg {
		return err
	}
	f, err := p.root.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.CopyN(p.w, f, h.Size)
	return err
}
