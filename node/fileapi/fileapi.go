// Package fileapi serves E2B's file routes: its filesystem service, and the uploads and downloads
// of /files. A guest serves them from its Linux file system, and a node from an isolate's.
//
// Calls act with root's rights, as E2B's clients expect. A request's user decides where relative
// paths lie and who owns what is created.
package fileapi

import (
	"context"
	"io"
	"net/http"

	"connectrpc.com/connect"

	"skerry.dev/skerry/node/guest/account"
	"skerry.dev/skerry/proto/e2b/filesystempb"
)

// A Sandbox has the files that a request is for.
type Sandbox interface {
	// As fails for a user who does not exist. The empty name is the default user's.
	As(user string) (View, error)
	Watchers() *Watchers
}

// A View is a sandbox's files, for one request of one user. Its methods take the paths that Resolve
// gives. An error has a syscall.Errno in it, or is a *connect.Error.
type View interface {
	Resolve(path string) string
	// Describe follows a symbolic link only to learn the type of its target. IsDir follows it.
	Describe(path string) (*filesystempb.Entry, error)
	IsDir(path string) (bool, error)
	// ReadDir returns at most limit entries, in no order.
	ReadDir(path string, limit int) ([]DirEntry, error)
	// Open fails for all but a regular file.
	Open(path string) (*File, error)

	// These make the parents that are missing.
	MakeDirs(path string) error
	Move(source, destination string) error
	// Replace gives a file the whole of content, or leaves it as it was.
	Replace(path string, content io.Reader, metadata map[string]string) error

	RemoveAll(path string) error
	// Watch adds the changes in a directory to a queue, until stop is called.
	Watch(dir string, req *filesystempb.WatchRequest, queue *Queue) (stop func(), err error)
}

// A DirEntry is a name in a directory. A symbolic link is no directory here.
type DirEntry struct {
	Name  string
	IsDir bool
}

// A File is open for a download.
type File struct {
	Content io.ReadSeekCloser
	Size    int64
	// Version changes with the contents. It is fit for an ETag.
	Version string
}

// Routes adds the routes to mux. find returns the sandbox that a request's context is for.
func Routes(mux *http.ServeMux, find func(context.Context) Sandbox, options ...connect.HandlerOption) {
	s := &service{find: find}
	mux.Handle(filesystempb.NewFilesystemHandler(s, options...))
	mux.HandleFunc("GET /files", s.download)
	mux.HandleFunc("POST /files", s.upload)
}

// service implements filesystempb.FilesystemHandler.
type service struct {
	find func(context.Context) Sandbox
}

// viewFor returns that of a user, or with no name, that of the user in the header.
func (s *service) viewFor(ctx context.Context, name string, header http.Header) (view View, err error) {
	if name == "" {
		name, err = account.NameIn(header)
	}
	if err == nil {
		view, err = s.find(ctx).As(name)
	}
	if err != nil {
		return nil, connect.NewError(connect.CodeUnauthenticated, err)
	}
	return view, nil
}

// viewOf is for a request to /files.
func (s *service) viewOf(r *http.Request) (View, error) {
	return s.viewFor(r.Context(), r.URL.Query().Get("username"), r.Header)
}

// resolve returns the view of a call's user, and what path means to that user.
func (s *service) resolve(ctx context.Context, path string) (View, string, error) {
	var header http.Header
	if call, ok := connect.CallInfoForHandlerContext(ctx); ok {
		header = call.RequestHeader()
	}
	view, err := s.viewFor(ctx, "", header)
	if err != nil {
		return nil, "", err
	}
	return view, view.Resolve(path), nil
}
