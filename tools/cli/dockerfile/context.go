package dockerfile

import (
	"archive/tar"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"skerry.dev/skerry/proto/buildpb"
)

// A Context is the directory that a Dockerfile copies from. Nothing outside it is read,
// whatever the Dockerfile or a link says.
type Context struct {
	root    *os.Root
	ignored *patternmatcher.PatternMatcher
}

// OpenContext also reads the directory's .dockerignore.
func OpenContext(dir string) (_ *Context, err error) {
	c := &Context{}
	if c.root, err = os.OpenRoot(dir); err != nil {
		return nil, err
	}
	text, err := c.root.ReadFile(".dockerignore")
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		patterns, _ := ignorefile.ReadAll(strings.NewReader(string(text))) // it is in memory
		c.ignored, err = patternmatcher.New(patterns)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf(".dockerignore: %w", err), c.Close())
	}
	return c, nil
}

// Close is called once the build's files have been written.
func (c *Context) Close() error { return c.root.Close() }

// unpackedByAdd matches what ADD would fetch or unpack.
var unpackedByAdd = regexp.MustCompile(`^([a-z]+://|git@)|\.(tar(\.[a-z0-9]+)?|t[gx]z|tbz2?)$`)

func (c *converter) copy(instruction string, node *parser.Node, flags map[string]string) error {
	args := argsOf(node)
	if len(node.Heredocs) > 0 {
		return errors.New("a here-document is not supported; write the file in a RUN step")
	}
	if len(args) < 2 {
		return errors.New("it needs a source and a destination")
	}
	destination := args[len(args)-1]
	if len(args) > 2 && !strings.HasSuffix(destination, "/") {
		destination += "/"
	}
	for _, word := range args[:len(args)-1] {
		source, err := c.expand(word)
		if err != nil {
			return err
		}
		if instruction == "ADD" && unpackedByAdd.MatchString(source) {
			return errors.New("it does not fetch or unpack; use COPY, and a RUN step with curl or tar")
		}
		source = cmp.Or(strings.TrimPrefix(path.Clean("/"+source), "/"), ".")
		sum := sha256.New()
		if err := c.context.pack(sum, source, false); err != nil {
			return err
		}
		hash := fmt.Sprintf("%x", sum.Sum(nil))
		c.add(buildpb.StepCopy, source, destination, cmp.Or(flags["--chown"], "0:0"), flags["--chmod"]).FilesHash = hash
		c.Files[hash] = func(w io.Writer) error {
			packed, _ := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest)) // the option is valid
			return errors.Join(c.context.pack(packed, source, true), packed.Close())
		}
	}
	return nil
}

// pack writes what a pattern matches as a tar archive. Without times, that is the same
// in every checkout.
func (c *Context) pack(to io.Writer, pattern string, withTimes bool) error {
	matches := []string{pattern}
	if _, err := c.root.Stat(pattern); err != nil {
		matches, _ = fs.Glob(c.root.FS(), pattern)
		if len(matches) == 0 || !strings.ContainsAny(pattern, "*?[") {
			return fmt.Errorf("the context has no %q: %w", pattern, err)
		}
	}
	w := tar.NewWriter(to)
	packed := 0
	for _, match := range matches {
		err := fs.WalkDir(c.root.FS(), match, func(name string, entry fs.DirEntry, err error) error {
			switch ignored, _ := c.ignored.MatchesOrParentMatches(name); {
			case err != nil && !ignored:
				return err
			case ignored && entry.IsDir() && !c.ignored.Exclusions():
				return fs.SkipDir
			case ignored:
				return nil
			}
			packed++
			return c.packOne(w, name, entry, withTimes)
		})
		if err != nil {
			return err
		}
	}
	if packed == 0 {
		return fmt.Errorf(".dockerignore leaves nothing of %q", pattern)
	}
	return w.Close()
}

func (c *Context) packOne(w *tar.Writer, name string, entry fs.DirEntry, withTimes bool) error {
	info, err := entry.Info()
	var target string
	if err == nil && entry.Type() == fs.ModeSymlink {
		target, err = c.root.Readlink(name)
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
	if withTimes {
		h.ModTime = found.ModTime.Truncate(time.Second)
	}
	if err := w.WriteHeader(h); err != nil || h.Typeflag != tar.TypeReg {
		return err
	}
	f, err := c.root.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.CopyN(w, f, h.Size)
	return err
}
