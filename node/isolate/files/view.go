package files

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"syscall"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"skerry.dev/skerry/node/fileapi"
	"skerry.dev/skerry/node/guest/account"
	"skerry.dev/skerry/node/isolate/booking"
	"skerry.dev/skerry/node/isolate/state"
	"skerry.dev/skerry/proto/e2b/filesystempb"
)

const (
	defaultUser = account.Default
	root        = "root"
)

// sandbox implements fileapi.Sandbox.
type sandbox struct {
	files  *FS
	memory *booking.Booking // the request's
}

func (s sandbox) Watchers() *fileapi.Watchers { return &s.files.watchers }

func (s sandbox) As(user string) (fileapi.View, error) {
	switch user {
	case "", defaultUser, "1000":
		return view{account.User{Name: defaultUser, Home: Home}, s}, nil
	case root, "0":
		return view{account.User{Name: root, Home: "/root"}, s}, nil
	}
	return nil, fmt.Errorf("user %q does not exist in this sandbox; an isolate has only %q and %q, "+
		"so for others use the template base", user, defaultUser, root)
}

// view implements fileapi.View.
type view struct {
	account.User
	sandbox
}

// explain gives an error the words that it has in a guest.
func explain(op, name string, err error) error {
	if blocked, ok := errors.AsType[blockedError](err); ok {
		return fileapi.InTheWay(blocked.path)
	}
	switch errno, _ := err.(syscall.Errno); errno { //nolint:errorlint // one that is wrapped has its words already
	case 0:
		return err
	case syscall.EISDIR:
		return fileapi.IsADirectory(name)
	}
	return &fs.PathError{Op: op, Path: name[:min(len(name), maxPathBytes)], Err: err}
}

// lookAt calls use with the version of a path, and with mu held.
func (w view) lookAt(op, name string, use func(*version) error) error {
	return explain(op, name, w.files.withTree(func() error {
		v, err := w.files.tree.find(name)
		if err != nil {
			return err
		}
		return use(v)
	}))
}

func modeOf(v *version) fs.FileMode {
	if v.IsDir {
		return fs.ModeDir | 0o755
	}
	return 0o644
}

func describe(v *version) *filesystempb.Entry {
	name := fileapi.ToText(pathOf(v))
	entry := &filesystempb.Entry{
		Name: path.Base(name), Path: name, Type: filesystempb.FileType_FILE_TYPE_FILE, Size: v.Size,
		Mode: uint32(modeOf(v).Perm()), Permissions: modeOf(v).String(), Owner: v.Owner, Group: v.Owner,
		ModifiedTime: timestamppb.New(time.Unix(0, v.ModifiedUnixNanos)), Metadata: v.Metadata,
	}
	if v.IsDir {
		entry.Type = filesystempb.FileType_FILE_TYPE_DIRECTORY
	}
	return entry
}

func (w view) Describe(name string) (entry *filesystempb.Entry, err error) {
	err = w.lookAt("lstat", name, func(v *version) error {
		entry = describe(v)
		return nil
	})
	return entry, err
}

func (w view) IsDir(name string) (isDir bool, err error) {
	err = w.lookAt("stat", name, func(v *version) error {
		isDir = v.IsDir
		return nil
	})
	return isDir, err
}

func (w view) ReadDir(name string, limit int) (entries []fileapi.DirEntry, err error) {
	err = w.lookAt("open", name, func(*version) error {
		children := w.files.tree.list(name)
		for _, child := range children[:min(len(children), limit)] {
			// The listing goes on to describe it.
			if err := w.memory.Add(entryOverhead + 3*int(nameBytes(child))); err != nil {
				return connect.NewError(connect.CodeResourceExhausted, err)
			}
			entries = append(entries, fileapi.DirEntry{Name: path.Base(pathOf(child)), IsDir: child.IsDir})
		}
		return nil
	})
	return entries, err
}

func (w view) Open(name string) (file *fileapi.File, err error) {
	err = w.lookAt("open", name, func(v *version) error {
		if v.IsDir {
			return syscall.EISDIR
		}
		contents, err := w.files.open(v)
		if err != nil {
			return err
		}
		file = &fileapi.File{
			Content: download{io.NewSectionReader(contents, 0, v.Size), contents}, Size: v.Size,
			Version: fmt.Sprintf("%x-%x-%x", v.Contents, v.ModifiedUnixNanos, v.Size),
		}
		return nil
	})
	return file, err
}

type download struct {
	io.ReadSeeker
	contents *state.Reader
}

func (d download) Close() error {
	d.contents.Close()
	return nil
}

func (w view) MakeDirs(name string) error {
	return explain("mkdir", name, w.files.change(func(b *batch) error { return b.needDir(name, w.Name, true) }))
}

func (w view) Move(source, destination string) error {
	f := w.files
	op, name := "lstat", source
	err := f.change(func(b *batch) error {
		v, err := f.tree.find(source)
		if err != nil {
			return err
		}
		op, name = "rename", source+" "+destination
		switch old := f.tree.live[destination]; {
		case old.GetIsDir(): // as os.Rename has it
			return syscall.EEXIST
		case old != nil && v.IsDir && !isWithin(destination, source):
			return fileapi.CannotReplace(source, destination)
		}
		return b.move(source, destination, w.Name, true)
	})
	return explain(op, name, err)
}

func (w view) RemoveAll(name string) error {
	err := w.files.change(func(b *batch) error { return b.remove(name, true) })
	if errors.Is(err, syscall.ENOENT) {
		return nil
	}
	return explain("unlinkat", name, err)
}

func (w view) Replace(name string, content io.Reader, metadata map[string]string) error {
	f := w.files
	newVersion := func() *version { return &version{Path: []byte(name), Owner: w.Name, Metadata: metadata} }
	// What will fail anyway fails before the contents are read.
	err := f.withTree(func() error { return f.newBatch().putFile(newVersion(), true) })
	if err != nil {
		return explain("open", name, err)
	}
	u, err := f.receive(content)
	if err != nil {
		return err
	}
	return explain("open", name, f.land([]*upload{u}, func(b *batch) error {
		return b.putFile(u.fill(newVersion()), true)
	}))
}
