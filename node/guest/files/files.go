// Package files is a guest's Linux file system, as package fileapi serves it.
package files

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"connectrpc.com/connect"

	"skerry.dev/skerry/node/fileapi"
	"skerry.dev/skerry/node/guest/account"
	"skerry.dev/skerry/node/guest/fulldisk"
	"skerry.dev/skerry/proto/e2b/filesystempb"
)

// Routes adds E2B's file routes to mux, with no watchers yet.
func Routes(mux *http.ServeMux, accounts *account.Database, options ...connect.HandlerOption) {
	s := &sandbox{accounts: accounts}
	fileapi.Routes(mux, func(context.Context) fileapi.Sandbox { return s }, options...)
}

// sandbox implements fileapi.Sandbox.
type sandbox struct {
	accounts *account.Database
	watchers fileapi.Watchers
}

func (s *sandbox) Watchers() *fileapi.Watchers { return &s.watchers }

func (s *sandbox) As(name string) (fileapi.View, error) {
	user, err := s.accounts.Lookup(name)
	return &view{User: user, accounts: s.accounts, names: sync.OnceValue(s.accounts.Names)}, err
}

// view implements fileapi.View.
type view struct {
	account.User
	accounts *account.Database
	names    func() account.Names
}

func (v *view) Describe(path string) (*filesystempb.Entry, error) { return describe(path, v.names()) }

func (v *view) IsDir(path string) (bool, error) {
	info, err := os.Stat(path)
	return err == nil && info.IsDir(), err
}

func (v *view) ReadDir(path string, limit int) ([]fileapi.DirEntry, error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	found, err := dir.ReadDir(limit)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	entries := make([]fileapi.DirEntry, len(found))
	for i, entry := range found {
		entries[i] = fileapi.DirEntry{Name: entry.Name(), IsDir: entry.IsDir()}
	}
	return entries, err
}

func (v *view) Open(path string) (*fileapi.File, error) {
	// Without O_NONBLOCK, opening a FIFO would wait for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = notRegular(path, info)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	version := fmt.Sprintf("%x-%x-%x", info.Sys().(*syscall.Stat_t).Ino, info.ModTime().UnixNano(), info.Size())
	return &fileapi.File{Content: file, Size: info.Size(), Version: version}, nil
}

func (v *view) MakeDirs(path string) error { return explainFull(makeDirs(path, v.User)) }

// makeDirs is os.MkdirAll, with each new directory given to owner.
func makeDirs(path string, owner account.User) error {
	switch info, err := os.Stat(path); {
	case err == nil && info.IsDir():
		return nil
	case err == nil:
		return fileapi.InTheWay(path)
	case !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR):
		return err
	}
	if err := makeDirs(filepath.Dir(path), owner); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o755); err != nil {
		if info, statErr := os.Stat(path); statErr == nil && info.IsDir() {
			return nil // another request was quicker
		}
		return err
	}
	return os.Lchown(path, int(owner.UID), int(owner.GID))
}

func (v *view) Move(source, destination string) error {
	if _, err := os.Lstat(source); err != nil {
		return err
	}
	if err := v.MakeDirs(filepath.Dir(destination)); err != nil {
		return err
	}
	switch err := os.Rename(source, destination); {
	case errors.Is(err, syscall.EXDEV):
		return fileapi.Invalid("%q and %q are on different filesystems; run mv instead", source, destination)
	case errors.Is(err, syscall.ENOTDIR):
		return fileapi.CannotReplace(source, destination)
	default:
		return explainFull(err)
	}
}

func (v *view) Replace(path string, content io.Reader, metadata map[string]string) error {
	return explainFull(replaceFile(path, content, v.User, metadata))
}

func (v *view) RemoveAll(path string) error { return explainFull(os.RemoveAll(path)) }

// explainFull adds the cause to an error about a lack of room.
func explainFull(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.EFBIG) {
		return fmt.Errorf("%s; remove some files (%w)", cmp.Or(fulldisk.Cause(), fulldisk.Own), err)
	}
	return err
}
