package steps

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"skerry.dev/skerry/node/guest/account"
	"skerry.dev/skerry/proto/buildpb"
)

// A copying puts a tar stream's files under one directory, and nowhere else.
type copying struct {
	source, destination string
	// intoDirectory says that a single file keeps its name.
	intoDirectory bool
	owner         owner
	mode          *fs.FileMode // nil keeps each file's

	root   *os.Root          // nil until the first file
	copied map[string]string // names in root, by those in the stream
}

func (s Service) copy(c *buildpb.Copy, user account.User, dir string, files io.Reader) (err error) {
	to := &copying{
		source:        c.Source,
		destination:   path.Join(dir, c.Destination),
		intoDirectory: strings.HasSuffix(c.Destination, "/"),
	}
	if path.IsAbs(c.Destination) || c.Destination == "~" || strings.HasPrefix(c.Destination, "~/") {
		to.destination = user.Resolve(c.Destination)
	}
	if to.owner, err = s.ownerOf(c.Owner, user); err != nil {
		return err
	}
	if bits, err := strconv.ParseInt(c.Mode, 8, 32); err == nil { // the gateway has checked it
		to.mode = new((&tar.Header{Mode: bits}).FileInfo().Mode())
	}
	return to.unpack(files)
}

func (s Service) ownerOf(text string, user account.User) (o owner, err error) {
	name, group, _ := strings.Cut(text, ":")
	if number, notNumber := strconv.ParseUint(name, 10, 32); notNumber == nil {
		user = account.User{UID: uint32(number), GID: uint32(number)}
	} else if name != "" {
		user, err = s.Accounts.Lookup(name)
	}
	if err == nil && group != "" {
		user.GID, err = s.Accounts.LookupGroup(group)
	}
	return owner{int(user.UID), int(user.GID)}, err
}

func (c *copying) unpack(files io.Reader) error {
	c.copied = map[string]string{}
	defer func() {
		if c.root != nil {
			c.root.Close()
		}
	}()
	for entries := tar.NewReader(files); ; {
		h, err := entries.Next()
		switch {
		case errors.Is(err, io.EOF) && c.root == nil:
			return fmt.Errorf("no file matches %q", c.source)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("the upload is not a whole tar archive: %w", err)
		case h.Typeflag == tar.TypeXGlobalHeader:
		default:
			if err := c.add(h, entries); err != nil {
				return fmt.Errorf("%q: %w", h.Name, err)
			}
		}
	}
}

// place returns a file's name in root. As in a Dockerfile, a directory stands for its
// contents, and each match of a pattern is a source of its own.
func (c *copying) place(h *tar.Header) (string, error) {
	name, source := path.Clean(h.Name), path.Clean(c.source)
	if !fs.ValidPath(strings.ToValidUTF8(name, "?")) {
		return "", errors.New("it lies outside the files")
	}
	parts := strings.Split(name, "/")
	depth := strings.Count(source, "/") + 1
	isPattern := name != source && !strings.HasPrefix(name, source+"/") && source != "."
	fixed, _, anyDepth := strings.Cut(source, "**")
	switch {
	case source == ".", isPattern && anyDepth:
		depth = strings.Count(fixed, "/")
	case isPattern && !strings.ContainsAny(source, "*?[{"):
		return "", fmt.Errorf("it is not part of %q", c.source)
	}
	inside := path.Join(parts[min(depth, len(parts)):]...)
	dir := c.destination
	if inside == "" && h.Typeflag != tar.TypeDir {
		inside = path.Base(name)
		info, err := os.Stat(dir)
		isDirectory := err == nil && info.IsDir()
		if !isPattern && !c.intoDirectory && !isDirectory {
			dir, inside = path.Dir(dir), path.Base(dir)
		}
	}
	var err error
	if c.root == nil {
		if err = makeDirectories(dir, c.owner); err == nil {
			c.root, err = os.OpenRoot(dir)
		}
	}
	return path.Clean(inside), err
}

func (c *copying) add(h *tar.Header, contents io.Reader) error {
	name, err := c.place(h)
	if err != nil || name == "." { // the destination stays as it is
		return err
	}
	if err := c.makeParents(path.Dir(name)); err != nil {
		return err
	}
	if info, err := c.root.Stat(name); h.Typeflag == tar.TypeDir && err == nil && info.IsDir() {
		return nil
	}
	if err := c.root.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	c.copied[path.Clean(h.Name)] = name
	switch h.Typeflag {
	case tar.TypeDir:
		err = c.root.Mkdir(name, 0o700)
	case tar.TypeReg, tar.TypeGNUSparse:
		err = create(c.root, name, contents)
	case tar.TypeSymlink:
		return errors.Join(c.root.Symlink(h.Linkname, name), c.root.Lchown(name, c.owner.uid, c.owner.gid))
	case tar.TypeLink:
		if first, ok := c.copied[path.Clean(h.Linkname)]; ok {
			return c.root.Link(first, name)
		}
		return errors.New("it is a hard link to a file that is not among them")
	default:
		return errors.New("only files, directories and links can be copied")
	}
	if err != nil {
		return err
	}
	mode := h.FileInfo().Mode()
	if c.mode != nil {
		mode = *c.mode
	}
	return setAttributes(c.root, name, c.owner, mode, h.ModTime)
}

func setAttributes(root *os.Root, name string, o owner, mode fs.FileMode, modified time.Time) error {
	// In this order, since a new owner clears the set-ID bits.
	return errors.Join(
		root.Chown(name, o.uid, o.gid),
		root.Chmod(name, mode&^fs.ModeType),
		root.Chtimes(name, modified, modified),
	)
}

func (c *copying) makeParents(dir string) error {
	if _, err := c.root.Stat(dir); !errors.Is(err, fs.ErrNotExist) || dir == "." {
		return err
	}
	if err := c.makeParents(path.Dir(dir)); err != nil {
		return err
	}
	return errors.Join(c.root.Mkdir(dir, 0o755), c.root.Chown(dir, c.owner.uid, c.owner.gid))
}

func create(root *os.Root, name string, contents io.Reader) error {
	f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, contents)
	return errors.Join(err, f.Close())
}
