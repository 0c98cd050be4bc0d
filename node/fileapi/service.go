package fileapi

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/e2b/filesystempb"
)

const maxListEntries = 50_000

// Stat describes a path.
func (s *service) Stat(ctx context.Context, req *filesystempb.StatRequest) (*filesystempb.StatResponse, error) {
	view, path, err := s.resolve(ctx, req.GetPath())
	if err != nil {
		return nil, err
	}
	entry, err := view.Describe(path)
	return &filesystempb.StatResponse{Entry: entry}, classify(err)
}

// MakeDir makes a directory and its parents.
func (s *service) MakeDir(
	ctx context.Context, req *filesystempb.MakeDirRequest,
) (*filesystempb.MakeDirResponse, error) {
	view, path, err := s.resolve(ctx, req.GetPath())
	if err != nil {
		return nil, err
	}
	if isDir, _ := view.IsDir(path); isDir {
		return nil, connect.NewError(connect.CodeAlreadyExists, fmt.Errorf("directory %q already exists", path))
	}
	if err := view.MakeDirs(path); err != nil {
		return nil, classify(err)
	}
	entry, err := view.Describe(path)
	return &filesystempb.MakeDirResponse{Entry: entry}, classify(err)
}

// Move renames a path, making the destination's parents.
func (s *service) Move(ctx context.Context, req *filesystempb.MoveRequest) (*filesystempb.MoveResponse, error) {
	if req.GetSource() == "" || req.GetDestination() == "" {
		return nil, Invalid("a move needs a source and a destination")
	}
	view, source, err := s.resolve(ctx, req.GetSource())
	if err != nil {
		return nil, err
	}
	destination := view.Resolve(req.GetDestination())
	if err := view.Move(source, destination); err != nil {
		return nil, classify(err)
	}
	entry, err := view.Describe(destination)
	return &filesystempb.MoveResponse{Entry: entry}, classify(err)
}

// Remove removes a path and all below it.
func (s *service) Remove(ctx context.Context, req *filesystempb.RemoveRequest) (*filesystempb.RemoveResponse, error) {
	view, path, err := s.resolve(ctx, req.GetPath())
	if err != nil {
		return nil, err
	}
	// An empty path is a caller's unset variable, not a wish to lose its home.
	if req.GetPath() == "" || path == "/" {
		return nil, Invalid("refusing to remove %q; name a file or a directory", req.GetPath())
	}
	return &filesystempb.RemoveResponse{}, classify(view.RemoveAll(path))
}

// ListDir lists a tree in lexical order, each directory before its contents.
// It follows a symbolic link only at the top.
func (s *service) ListDir(
	ctx context.Context, req *filesystempb.ListDirRequest,
) (*filesystempb.ListDirResponse, error) {
	view, path, err := s.resolve(ctx, req.GetPath())
	if err != nil {
		return nil, err
	}
	if err := checkDir(view, path); err != nil {
		return nil, classify(err)
	}
	l := listing{view: view}
	err = l.add(ctx, path, max(req.GetDepth(), 1))
	return &filesystempb.ListDirResponse{Entries: l.entries}, classify(err)
}

func checkDir(view View, path string) error {
	isDir, err := view.IsDir(path)
	if err == nil && !isDir {
		return Invalid("%q is not a directory", path)
	}
	return err
}

type listing struct {
	view    View
	seen    int // entries read so far, described or not
	entries []*filesystempb.Entry
}

func (l *listing) add(ctx context.Context, dir string, depth uint32) error {
	children, err := l.view.ReadDir(dir, maxListEntries-l.seen+1)
	if err != nil {
		return err
	}
	l.seen += len(children)
	if l.seen > maxListEntries {
		return Invalid("the listing has more than %d entries; lower the depth, or run find instead", maxListEntries)
	}
	slices.SortFunc(children, func(a, b DirEntry) int { return strings.Compare(a.Name, b.Name) })
	for _, child := range children {
		if err := ctx.Err(); err != nil {
			return err
		}
		path := filepath.Join(dir, child.Name)
		entry, err := l.view.Describe(path)
		if err == nil {
			l.entries = append(l.entries, entry)
			if child.IsDir && depth > 1 {
				err = l.add(ctx, path, depth-1)
			}
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // removed since it was read
			return err
		}
	}
	return nil
}
