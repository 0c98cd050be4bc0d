// Package files serves a sandbox's files: E2B's filesystem service, and the
// uploads and downloads of /files.
//
// It acts with the daemon's rights, as E2B's clients expect. A request's user
// decides where relative paths lie and who owns what is created.
package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"connectrpc.com/connect"

	"skerry.dev/skerry/node/guest/account"
	"skerry.dev/skerry/proto/e2b/filesystempb"
)

const maxListEntries = 50_000

// Service implements filesystempb.FilesystemHandler.
type Service struct {
	accounts *account.Database

	mu       sync.Mutex
	watching int                 // watchers of both kinds
	polled   map[string]*watcher // by ID
}

// NewService returns a service with no watchers.
func NewService(accounts *account.Database) *Service {
	return &Service{accounts: accounts, polled: make(map[string]*watcher)}
}

// resolve returns the user of a call, and what path means to that user.
func (s *Service) resolve(ctx context.Context, path string) (account.User, string, error) {
	var header http.Header
	if call, ok := connect.CallInfoForHandlerContext(ctx); ok {
		header = call.RequestHeader()
	}
	user, err := s.accounts.FromHeader(header)
	if err != nil {
		return user, "", connect.NewError(connect.CodeUnauthenticated, err)
	}
	return user, user.Resolve(path), nil
}

// Stat describes a path.
func (s *Service) Stat(ctx context.Context, req *filesystempb.StatRequest) (*filesystempb.StatResponse, error) {
	_, path, err := s.resolve(ctx, req.GetPath())
	if err != nil {
		return nil, err
	}
	entry, err := describe(path, s.accounts.Names())
	return &filesystempb.StatResponse{Entry: entry}, classify(err)
}

// MakeDir makes a directory and its parents.
func (s *Service) MakeDir(
	ctx context.Context, req *filesystempb.MakeDirRequest,
) (*filesystempb.MakeDirResponse, error) {
	user, path, err := s.resolve(ctx, req.GetPath())
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil, connect.NewError(connect.CodeAlreadyExists, fmt.Errorf("directory %q already exists", path))
	}
	if err := makeDirs(path, user); err != nil {
		return nil, classify(err)
	}
	entry, err := describe(path, s.accounts.Names())
	return &filesystempb.MakeDirResponse{Entry: entry}, classify(err)
}

// makeDirs is os.MkdirAll, with each new directory given to owner.
func makeDirs(path string, owner account.User) error {
	switch info, err := os.Stat(path); {
	case err == nil && info.IsDir():
		return nil
	case err == nil:
		return invalid("%q exists and is not a directory", path)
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

// Move renames a path, making the destination's parents.
func (s *Service) Move(ctx context.Context, req *filesystempb.MoveRequest) (*filesystempb.MoveResponse, error) {
	if req.GetSource() == "" || req.GetDestination() == "" {
		return nil, invalid("a move needs a source and a destination")
	}
	user, source, err := s.resolve(ctx, req.GetSource())
	if err != nil {
		return nil, err
	}
	destination := user.Resolve(req.GetDestination())
	if _, err := os.Lstat(source); err != nil {
		return nil, classify(err)
	}
	if err := makeDirs(filepath.Dir(destination), user); err != nil {
		return nil, classify(err)
	}
	switch err := os.Rename(source, destination); {
	case errors.Is(err, syscall.EXDEV):
		return nil, invalid("%q and %q are on different filesystems; run mv instead", source, destination)
	case errors.Is(err, syscall.ENOTDIR):
		return nil, invalid("directory %q cannot replace the file %q", source, destination)
	case err != nil:
		return nil, classify(err)
	}
	entry, err := describe(destination, s.accounts.Names())
	return &filesystempb.MoveResponse{Entry: entry}, classify(err)
}

// Remove removes a path and all below it.
func (s *Service) Remove(ctx context.Context, req *filesystempb.RemoveRequest) (*filesystempb.RemoveResponse, error) {
	_, path, err := s.resolve(ctx, req.GetPath())
	if err != nil {
		return nil, err
	}
	// An empty path is a caller's unset variable, not a wish to lose its home.
	if req.GetPath() == "" || path == "/" {
		return nil, invalid("refusing to remove %q; name a file or a directory", req.GetPath())
	}
	return &filesystempb.RemoveResponse{}, classify(os.RemoveAll(path))
}

// ListDir lists a tree in lexical order, each directory before its contents.
// It follows a symbolic link only at the top.
func (s *Service) ListDir(
	ctx context.Context, req *filesystempb.ListDirRequest,
) (*filesystempb.ListDirResponse, error) {
	_, path, err := s.resolve(ctx, req.GetPath())
	if err != nil {
		return nil, err
	}
	if err := checkDir(path); err != nil {
		return nil, classify(err)
	}
	l := listing{names: s.accounts.Names()}
	err = l.add(ctx, path, max(req.GetDepth(), 1))
	return &filesystempb.ListDirResponse{Entries: l.entries}, classify(err)
}

func checkDir(path string) error {
	info, err := os.Stat(path)
	if err == nil && !info.IsDir() {
		return invalid("%q is not a directory", path)
	}
	return err
}

type listing struct {
	names   account.Names
	seen    int // entries read so far, described or not
	entries []*filesystempb.Entry
}

func (l *listing) add(ctx context.Context, dir string, depth uint32) error {
	children, err := readDir(dir, maxListEntries-l.seen+1)
	if err != nil {
		return err
	}
	l.seen += len(children)
	if l.seen > maxListEntries {
		return invalid("the listing has more than %d entries; lower the depth, or run find instead", maxListEntries)
	}
	slices.SortFunc(children, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	for _, child := range children {
		if err := ctx.Err(); err != nil {
			return err
		}
		path := filepath.Join(dir, child.Name())
		entry, err := describe(path, l.names)
		if err == nil {
			l.entries = append(l.entries, entry)
			if child.IsDir() && depth > 1 {
				err = l.add(ctx, path, depth-1)
			}
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // removed since it was read
			return err
		}
	}
	return nil
}

// readDir returns at most limit entries, in no order.
func readDir(path string, limit int) ([]fs.DirEntry, error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	entries, err := dir.ReadDir(limit)
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	return entries, err
}
