package files

import (
	"errors"
	"fmt"
	"path"
	"syscall"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/fileapi"
	"skerry.dev/skerry/proto/isolatepb"
)

// Serve answers an engine's request, none of which it trusts. It acts as the default user.
func (f *FS) Serve(req *isolatepb.FileRequest) *isolatepb.FileResponse {
	resp := &isolatepb.FileResponse{}
	err := f.withTree(func() error { return f.serve(req, resp) })
	if err == nil {
		return resp
	}
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		errno = syscall.EIO
	}
	return &isolatepb.FileResponse{
		Error: &isolatepb.Exception{Name: unix.ErrnoName(errno), Message: fileapi.ToText(err.Error())},
	}
}

func (f *FS) serve(req *isolatepb.FileRequest, resp *isolatepb.FileResponse) (err error) {
	if !path.IsAbs(req.Path) || req.Op == isolatepb.FileRequest_OP_RENAME && !path.IsAbs(req.To) {
		return syscall.EINVAL
	}
	name := path.Clean(req.Path)
	b := f.newBatch()
	switch req.Op {
	case isolatepb.FileRequest_OP_READ, isolatepb.FileRequest_OP_STAT, isolatepb.FileRequest_OP_LIST:
		return f.look(name, req, resp)
	case isolatepb.FileRequest_OP_WRITE:
		err = b.writeFile(name, req.Data, req.Recursive)
	case isolatepb.FileRequest_OP_APPEND:
		err = b.appendFile(name, req.Data, req.Recursive)
	case isolatepb.FileRequest_OP_MAKE_DIR:
		err = b.makeDir(name, req.Recursive)
	case isolatepb.FileRequest_OP_REMOVE:
		err = b.remove(name, req.Recursive)
	case isolatepb.FileRequest_OP_RENAME:
		err = b.move(name, path.Clean(req.To), defaultUser, req.Recursive)
	default:
		err = fmt.Errorf("this node is of an earlier release than the sandbox (%w)", syscall.ENOSYS)
	}
	if err == nil {
		err = f.commit(b)
	}
	resp.HasRoom = f.checkRoom(writesAhead) == nil
	return err
}

// writesAhead is the most that a worker writes before it reads an answer.
var writesAhead = usage{
	bytes:     isolatepb.MaxWritesAhead * isolatepb.MaxAheadBytes,
	entries:   isolatepb.MaxWritesAhead,
	nameBytes: isolatepb.MaxWritesAhead * isolatepb.MaxAheadPathBytes,
}

func (b *batch) makeDir(name string, withParents bool) error {
	if old := b.tree.live[name]; old != nil && (!withParents || !old.IsDir) {
		return syscall.EEXIST
	}
	if !withParents {
		if err := b.needDir(path.Dir(name), defaultUser, false); err != nil {
			return err
		}
	}
	return b.needDir(name, defaultUser, true)
}

// look answers a request that changes nothing.
func (f *FS) look(name string, req *isolatepb.FileRequest, resp *isolatepb.FileResponse) error {
	v, err := f.tree.find(name)
	isList := req.Op == isolatepb.FileRequest_OP_LIST
	switch {
	case err != nil:
	case req.Op == isolatepb.FileRequest_OP_STAT:
		resp.Entries = []*isolatepb.FileEntry{engineEntry(v)}
	case isList && !v.IsDir:
		err = syscall.ENOTDIR
	case isList:
		for _, child := range f.tree.list(name) {
			resp.Entries = append(resp.Entries, engineEntry(child))
		}
	case v.IsDir:
		err = syscall.EISDIR
	case req.Offset < 0 || req.Length < 0:
		err = syscall.EINVAL
	case req.Length == 0:
		resp.Data, err = f.readPart(v, req.Offset, isolatepb.MaxFileBytes)
	default:
		resp.Data, err = f.readPart(v, req.Offset, min(req.Length, isolatepb.MaxFileBytes))
	}
	return err
}

func engineEntry(v *version) *isolatepb.FileEntry {
	return &isolatepb.FileEntry{
		Name: fileapi.ToText(path.Base(pathOf(v))), IsDir: v.IsDir, Size: v.Size,
		ModifiedUnixNanos: v.ModifiedUnixNanos, Mode: uint32(modeOf(v).Perm()),
	}
}
