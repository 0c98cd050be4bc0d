package transfer

import (
	"archive/tar"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

const (
	// stagePrefix starts the name of the directory that holds a download until it is whole.
	stagePrefix = ".skerry-download-"
	// maxPadding is how much may follow the end of an archive.
	maxPadding = 1 << 20
	maxEntries = 1_000_000
)

// unpack merges a hostile archive into the destination, if it is read to its end without an error.
func (j *job) unpack(stream io.Reader) (err error) {
	err = os.Mkdir(j.Destination, 0o777)
	if err == nil {
		defer func() {
			if err != nil {
				os.Remove(j.Destination)
			}
		}()
	} else if !errors.Is(err, fs.ErrExist) {
		return err
	}
	target, err := os.OpenRoot(j.Destination)
	if err != nil {
		return err
	}
	defer target.Close()
	stageName := stagePrefix + rand.Text()
	if err := target.Mkdir(stageName, 0o700); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, target.RemoveAll(stageName)) }()
	stage, err := target.OpenRoot(stageName)
	if err != nil {
		return err
	}
	defer stage.Close()

	if err := j.extractAll(stage, stream); err != nil {
		return err
	}
	if err := merge(target, stageName, ".", func(_, _ string) error { return nil }); err != nil {
		return err // found before anything is replaced
	}
	return merge(target, stageName, ".", target.Rename)
}

func (j *job) extractAll(stage *os.Root, stream io.Reader) error {
	archive := tar.NewReader(stream)
	for entries := 0; ; entries++ {
		header, err := archive.Next()
		if err == io.EOF {
			break
		}
		if err != nil {
			return err
		}
		if entries > maxEntries {
			return fmt.Errorf("the directory has more than %d entries; pack it into one file in the sandbox, and copy that",
				maxEntries)
		}
		if !canBeNamedHere(header.Name) {
			j.skip(header.Name, badName)
			continue
		}
		if !filepath.IsLocal(header.Name) {
			return fmt.Errorf("the sandbox sent %.200q, which lies outside the directory", header.Name)
		}
		if err := j.extract(stage, path.Clean(header.Name), header, archive); err != nil {
			return err
		}
	}
	return readPadding(stream)
}

// canBeNamedHere is false on Windows for a path with a part such as NUL, a:b or a\b. Those
// would mean a device, a stream of another file, or another directory.
func canBeNamedHere(name string) bool {
	if !onWindows {
		return true
	}
	_, err := filepath.Localize(path.Clean(name))
	return err == nil && !strings.ContainsAny(name, `<>"|?*`)
}

// readPadding reads what follows an archive. Only the stream's end says whether tar has read everything.
func readPadding(stream io.Reader) error {
	_, err := io.CopyN(io.Discard, stream, maxPadding)
	if err == nil {
		return errors.New("the sandbox sent more after the end of its archive")
	}
	if err != io.EOF { //nolint:errorlint // a wrapped one is a cut connection
		return err
	}
	return nil
}

// extract replaces nothing, so what it has checked stays true.
func (j *job) extract(stage *os.Root, name string, header *tar.Header, content io.Reader) error {
	mode := fs.FileMode(header.Mode).Perm()
	switch header.Typeflag {
	case tar.TypeDir:
		return stage.MkdirAll(name, mode|0o700)
	case tar.TypeReg:
		file, err := stage.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, j.counted(content))
		return errors.Join(err, file.Close(), stage.Chtimes(name, header.ModTime, header.ModTime))
	case tar.TypeLink:
		// A second name for a symbolic link would lead somewhere else.
		if info, err := stage.Lstat(header.Linkname); err == nil && info.Mode().IsRegular() {
			j.Files++
			return stage.Link(header.Linkname, name)
		}
		j.skip(name, "is a hard link, and not to a file")
	case tar.TypeSymlink:
		if onWindows { // making one takes a privilege, and staysInside knows only slashes
			j.skip(name, "is a symbolic link, which is not copied to Windows")
			return nil
		}
		if staysInside(stage, name, header.Linkname) {
			return stage.Symlink(header.Linkname, name)
		}
		j.skip(name, fmt.Sprintf("is a link to %.200q, which may lie outside the directory", header.Linkname))
	default:
		j.skip(name, notCopied)
	}
	return nil
}

// staysInside allows a link that climbs real directories, and then only descends. A later
// ".." could come after another link, and the text would not show where that leads.
func staysInside(stage *os.Root, name, target string) bool {
	steps := strings.Split(target, "/")
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if info, err := stage.Lstat(dir); err != nil || !info.IsDir() {
			return false
		}
		if len(steps) > 0 && steps[0] == ".." {
			steps = steps[1:]
		}
	}
	return !path.IsAbs(target) && !slices.Contains(steps, "..")
}

// merge moves what is in from into to. It never goes through a link.
func merge(root *os.Root, from, to string, move func(from, to string) error) error {
	dir, err := root.Open(from)
	if err != nil {
		return err
	}
	entries, err := dir.ReadDir(-1)
	if err := errors.Join(err, dir.Close()); err != nil {
		return err
	}
	for _, entry := range entries {
		from, to := path.Join(from, entry.Name()), path.Join(to, entry.Name())
		old, err := root.Lstat(to)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			err = move(from, to)
		case err != nil:
		case old.IsDir() && entry.IsDir():
			err = merge(root, from, to, move)
		case entry.IsDir() || old.Mode().Type()&^fs.ModeSymlink != 0:
			err = fmt.Errorf("%q is another kind of file here than in the sandbox; move it away first",
				filepath.Join(root.Name(), to))
		default:
			err = move(from, to)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
