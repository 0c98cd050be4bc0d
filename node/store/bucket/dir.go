package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/stored"
)

// tempFolder holds objects while they are written.
const tempFolder = "tmp"

// A dir is a Bucket with a file for each object.
type dir string

func openDir(path string) (Bucket, error) {
	path, err := filepath.Abs(path)
	return dir(path), err
}

func (d dir) String() string { return string(d) }

func (d dir) Remote() bool { return false }

func (d dir) path(name string) string { return filepath.Join(string(d), name) }

// inFolder runs create, and again after making the folder that it needs.
func inFolder(path string, create func() error) error {
	err := create()
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeFolder(filepath.Dir(path)); err != nil {
		return err
	}
	return create()
}

// makeFolder is a MkdirAll that outlasts a power cut.
func makeFolder(path string) error {
	err := inFolder(path, func() error { return os.Mkdir(path, 0o700) })
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return stored.Sync(filepath.Dir(path))
}

func (d dir) Put(ctx context.Context, name string, data []byte) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	temp := d.path(filepath.Join(tempFolder, ids.Random()))
	err := inFolder(temp, func() error { return writeSynced(temp, data) })
	if err == nil {
		err = inFolder(d.path(name), func() error { return os.Rename(temp, d.path(name)) })
	}
	if err != nil {
		_ = os.Remove(temp) // or Tidy does
	}
	return err
}

func writeSynced(path string, data []byte) error {
	f, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	if _, err = f.Write(data); err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

func (d dir) Sync(_ context.Context, prefix string) error { return stored.Sync(d.path(prefix)) }

func (d dir) Get(ctx context.Context, name string, limit int64) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	f, err := os.Open(d.path(name))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	return readAll(f, info.Size(), limit)
}

func (d dir) GetRange(ctx context.Context, name string, offset, length int64) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	f, err := os.Open(d.path(name))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data := make([]byte, length)
	n, err := f.ReadAt(data, offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return data[:n], nil
}

func (d dir) Stat(ctx context.Context, name string) (time.Time, error) {
	info, err := os.Stat(d.path(name))
	if err != nil {
		return time.Time{}, err
	}
	return info.ModTime(), ctx.Err()
}

func (d dir) Move(ctx context.Context, from, to string) error {
	if _, err := d.Stat(ctx, from); err != nil {
		return err
	}
	return inFolder(d.path(to), func() error { return os.Rename(d.path(from), d.path(to)) })
}

func (d dir) Delete(ctx context.Context, name string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := os.Remove(d.path(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (d dir) DeleteAll(ctx context.Context, names []string) error {
	return deleteEach(ctx, d, names)
}

// List reads folders a part at a time, since one may have millions of entries.
func (d dir) List(ctx context.Context, prefix string, visit func(string) error) error {
	f, err := os.Open(d.path(prefix))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer f.Close()
	for ctx.Err() == nil {
		entries, err := f.ReadDir(1024)
		if errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err != nil {
			return err
		}
		for _, entry := range entries {
			switch name := prefix + entry.Name(); {
			case strings.HasPrefix(entry.Name(), "."): // not ours, such as NFS's own
			case entry.IsDir():
				err = d.List(ctx, name+"/", visit)
			default:
				err = visit(name)
			}
			if err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

func (d dir) Scan(ctx context.Context, prefix string, visit func(Entry) error) error {
	return d.List(ctx, prefix, func(name string) error {
		var stat unix.Stat_t
		err := unix.Stat(d.path(name), &stat)
		if errors.Is(err, fs.ErrNotExist) { // deleted meanwhile
			return nil
		}
		if err != nil {
			return &fs.PathError{Op: "stat", Path: d.path(name), Err: err}
		}
		version := fmt.Sprint(stat.Ino, stat.Size, stat.Ctim.Nano())
		return visit(Entry{Name: name, Size: stat.Size, Written: time.Unix(stat.Mtim.Unix()), Version: version})
	})
}

func (d dir) Prune(prefix string) {
	entries, _ := os.ReadDir(d.path(prefix))
	for _, entry := range entries {
		if entry.IsDir() {
			d.Prune(filepath.Join(prefix, entry.Name()))
		}
	}
	_ = unix.Rmdir(d.path(prefix)) // fails unless it is empty
}

func (d dir) Tidy(ctx context.Context, age time.Duration) error {
	return d.List(ctx, tempFolder+"/", func(name string) error {
		if written, err := d.Stat(ctx, name); err == nil && time.Since(written) > age {
			return d.Delete(ctx, name)
		}
		return nil
	})
}
