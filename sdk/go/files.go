package skerry

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/e2b/filesystempb"
)

// In this file, a path that is relative or starts with ~ lies in the user's home. The
// status of the error for one that is missing is 404.

// A File is the content of a file, as it arrives. If that breaks off, Read fails.
type File struct {
	io.ReadCloser
	// Size is how many bytes are to come, or -1 if that is not known.
	Size int64
}

// Open reads a regular file. ctx bounds the reading too, and the caller closes it.
func (s *Sandbox) Open(ctx context.Context, path string) (*File, error) {
	return s.OpenAt(ctx, path, 0)
}

// OpenAt is Open, from an offset on. Beyond the end there is nothing to read.
func (s *Sandbox) OpenAt(ctx context.Context, path string, offset int64) (*File, error) {
	header := s.guest().header(api.DaemonPort)
	if offset < 0 {
		return nil, fmt.Errorf("the offset is %d, and cannot be negative", offset)
	}
	if offset > 0 {
		header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	resp, err := s.client.send(ctx, http.MethodGet, filesPath(path), header, nil) //nolint:bodyclose // the caller does
	if StatusOf(err) == http.StatusRequestedRangeNotSatisfiable {
		return &File{ReadCloser: http.NoBody}, nil
	}
	if err != nil {
		return nil, err
	}
	return &File{ReadCloser: resp.Body, Size: resp.ContentLength}, nil
}

// ReadFile returns all of a small file.
func (s *Sandbox) ReadFile(ctx context.Context, path string) ([]byte, error) {
	file, err := s.Open(ctx, path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, int64(s.client.maxReply)+1))
	if len(data) > s.client.maxReply {
		return nil, fmt.Errorf("%q has more than %d bytes; read it with Open", path, s.client.maxReply)
	}
	return data, err
}

// Upload gives a file all of content, or leaves it as it was. It makes missing directories.
// After an error, a Read that is under way is not waited for.
func (s *Sandbox) Upload(ctx context.Context, path string, content io.Reader) error {
	// net/http would wait for that Read, even after the end of ctx.
	body, feed := io.Pipe()
	defer body.Close()
	defer context.AfterFunc(ctx, func() { feed.CloseWithError(context.Cause(ctx)) })()
	go func() {
		_, err := io.CopyBuffer(feed, content, make([]byte, uploadPiece))
		feed.CloseWithError(err)
	}()
	return s.guest().upload(ctx, path, inLargePieces{body})
}

// uploadPiece is eight times what io.Copy takes, and spares each hop as many system calls.
const uploadPiece = 256 << 10

type inLargePieces struct{ *io.PipeReader }

func (r inLargePieces) WriteTo(w io.Writer) (int64, error) {
	return io.CopyBuffer(w, r.PipeReader, make([]byte, uploadPiece))
}

func (g guest) upload(ctx context.Context, path string, content io.Reader) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, g.client.url+filesPath(path), content)
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/octet-stream")
	resp, err := g.Do(req)
	if err != nil {
		return err
	}
	_, _ = io.CopyN(io.Discard, resp.Body, 64<<10) // so that the connection is kept
	return resp.Body.Close()
}

// WriteFile is Upload, for bytes.
func (s *Sandbox) WriteFile(ctx context.Context, path string, data []byte) error {
	return s.guest().upload(ctx, path, bytes.NewReader(data))
}

func filesPath(path string) string { return "/files?path=" + url.QueryEscape(path) }

// FileInfo describes a path. Bytes of a name that are not UTF-8 are shown as U+FFFD.
type FileInfo struct {
	Name, Path string
	// IsDir is also set for a symbolic link to a directory.
	IsDir        bool
	Size         int64
	Permissions  fs.FileMode
	Owner, Group string
	Modified     time.Time
	// LinkTarget is where a symbolic link leads in the end, and empty for all else.
	LinkTarget string
}

func describeEntry(e *filesystempb.Entry) FileInfo {
	return FileInfo{
		Name:        e.GetName(),
		Path:        e.GetPath(),
		IsDir:       e.GetType() == filesystempb.FileType_FILE_TYPE_DIRECTORY,
		Size:        e.GetSize(),
		Permissions: fs.FileMode(e.GetMode()).Perm(),
		Owner:       e.GetOwner(),
		Group:       e.GetGroup(),
		Modified:    e.GetModifiedTime().AsTime(),
		LinkTarget:  e.GetSymlinkTarget(),
	}
}

// Stat describes a path.
func (s *Sandbox) Stat(ctx context.Context, path string) (FileInfo, error) {
	reply, err := s.guest().filesystem().Stat(ctx, &filesystempb.StatRequest{Path: path})
	if err != nil {
		return FileInfo{}, plain(ctx, err)
	}
	return describeEntry(reply.Entry), nil
}

// ListDir lists a tree down to a depth, by name, each directory before its contents.
// A depth of 1 gives only the directory's own entries.
func (s *Sandbox) ListDir(ctx context.Context, path string, depth int) ([]FileInfo, error) {
	req := &filesystempb.ListDirRequest{Path: path, Depth: uint32(max(depth, 1))}
	reply, err := s.guest().filesystem().ListDir(ctx, req)
	var entries []FileInfo
	for _, entry := range reply.GetEntries() {
		entries = append(entries, describeEntry(entry))
	}
	return entries, plain(ctx, err)
}

// MakeDir makes a directory and its parents. One that exists is no error.
func (s *Sandbox) MakeDir(ctx context.Context, path string) error {
	_, err := s.guest().filesystem().MakeDir(ctx, &filesystempb.MakeDirRequest{Path: path})
	if StatusOf(err) == http.StatusConflict {
		return nil
	}
	return plain(ctx, err)
}

// Move renames a path within one filesystem. It makes the destination's parents.
func (s *Sandbox) Move(ctx context.Context, from, to string) error {
	_, err := s.guest().filesystem().Move(ctx, &filesystempb.MoveRequest{Source: from, Destination: to})
	return plain(ctx, err)
}

// Remove removes a path and all below it. One that is missing is no error.
func (s *Sandbox) Remove(ctx context.Context, path string) error {
	_, err := s.guest().filesystem().Remove(ctx, &filesystempb.RemoveRequest{Path: path})
	return plain(ctx, err)
}
