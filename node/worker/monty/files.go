package monty

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"skerry.dev/skerry/node/worker/engine"
	"skerry.dev/skerry/node/worker/monty/source"
	"skerry.dev/skerry/proto/isolatepb"
	"skerry.dev/skerry/proto/montypb"
)

// files answers open(), pathlib and os from the sandbox's files. Monty keeps no file open: it reads
// one whole, and adds to one with each write.
type files struct {
	host engine.Host
	// maxBytes bounds what one call reads.
	maxBytes int64
	// unread is the state's.
	unread *[]string
}

// maxUnread bounds files.unread, where a file that is never read would stay for ever.
const maxUnread = 256

func (f files) answer(call *montypb.SystemCall, r *reply) *montypb.Outcome {
	var value uint32
	var err error
	switch kind := call.Kind.(type) {
	case *montypb.SystemCall_Exists:
		entry, _ := f.stat(kind.Exists) // any failure means no
		value = r.bool(entry != nil)
	case *montypb.SystemCall_IsFile:
		entry, _ := f.stat(kind.IsFile)
		value = r.bool(entry != nil && !entry.IsDir)
	case *montypb.SystemCall_IsDir:
		entry, _ := f.stat(kind.IsDir)
		value = r.bool(entry.GetIsDir())
	case *montypb.SystemCall_IsLink:
		value = r.bool(false)
	case *montypb.SystemCall_Resolve:
		value = r.path(path.Clean(kind.Resolve))
	case *montypb.SystemCall_Absolute:
		value = r.path(kind.Absolute)
	case *montypb.SystemCall_Stat:
		value, err = f.statResult(kind.Stat, r)
	case *montypb.SystemCall_List:
		value, err = f.names(kind.List, r)
	case *montypb.SystemCall_Walk_:
		value, err = f.walk(kind.Walk, r)
	case *montypb.SystemCall_ReadText:
		value, err = f.readText(kind.ReadText, r)
	case *montypb.SystemCall_ReadBytes:
		var data []byte
		data, err = f.read(kind.ReadBytes)
		value = r.bytes(data)
	case *montypb.SystemCall_WriteText:
		value, err = r.int(utf8.RuneCount(kind.WriteText.Data)), f.write(isolatepb.FileRequest_OP_WRITE, kind.WriteText)
	case *montypb.SystemCall_AppendText:
		value, err = r.int(utf8.RuneCount(kind.AppendText.Data)), f.write(isolatepb.FileRequest_OP_APPEND, kind.AppendText)
	case *montypb.SystemCall_WriteBytes:
		value, err = r.int(len(kind.WriteBytes.Data)), f.write(isolatepb.FileRequest_OP_WRITE, kind.WriteBytes)
	case *montypb.SystemCall_AppendBytes:
		value, err = r.int(len(kind.AppendBytes.Data)), f.write(isolatepb.FileRequest_OP_APPEND, kind.AppendBytes)
	case *montypb.SystemCall_OpenFile_:
		value, err = r.file(kind.OpenFile), f.open(kind.OpenFile)
	case *montypb.SystemCall_CreateFile:
		value, err = r.file(kind.CreateFile), f.create(kind.CreateFile.Path)
	case *montypb.SystemCall_MakeDir_:
		value, err = r.none(), f.makeDir(kind.MakeDir)
	case *montypb.SystemCall_RemoveFile:
		value, err = r.none(), f.remove(kind.RemoveFile, false)
	case *montypb.SystemCall_RemoveDir:
		value, err = r.none(), f.remove(kind.RemoveDir, true)
	case *montypb.SystemCall_Rename_:
		value = r.none()
		_, err = f.do(&isolatepb.FileRequest{Op: isolatepb.FileRequest_OP_RENAME, Path: kind.Rename.From, To: kind.Rename.To})
	default:
		return &montypb.Outcome{Kind: &montypb.Outcome_Unsupported{Unsupported: &montypb.Empty{}}}
	}
	if err != nil {
		return raisesFor(err)
	}
	return returns(value)
}

// osErrors have CPython's words for the failures that have a class of their own, or that code may look for.
var osErrors = map[string]struct{ class, text string }{
	"ENOENT":    {"FileNotFoundError", "[Errno 2] No such file or directory"},
	"EACCES":    {"PermissionError", "[Errno 13] Permission denied"},
	"EEXIST":    {"FileExistsError", "[Errno 17] File exists"},
	"ENOTDIR":   {"NotADirectoryError", "[Errno 20] Not a directory"},
	"EISDIR":    {"IsADirectoryError", "[Errno 21] Is a directory"},
	"ENOTEMPTY": {"OSError", "[Errno 39] Directory not empty"},
}

func osError(errno, file string) error {
	known := osErrors[errno]
	return raised{&montypb.Exception{Class: known.class, Message: fmt.Sprintf("%s: '%s'", known.text, file)}}
}

func raisesFor(err error) *montypb.Outcome {
	var failure raised
	if errors.As(err, &failure) {
		return raises(failure.exception.Class, failure.exception.Message)
	}
	return raises("OSError", err.Error())
}

func (f files) do(request *isolatepb.FileRequest) (*isolatepb.FileResponse, error) {
	response := f.host.File(request)
	if response.Error == nil {
		return response, nil
	}
	if _, isKnown := osErrors[response.Error.Name]; isKnown {
		return nil, osError(response.Error.Name, request.Path)
	}
	return nil, errors.New(response.Error.Name + ": " + response.Error.Message)
}

func (f files) stat(file string) (*isolatepb.FileEntry, error) {
	response, err := f.do(&isolatepb.FileRequest{Op: isolatepb.FileRequest_OP_STAT, Path: file})
	if len(response.GetEntries()) == 0 {
		return nil, cmp.Or(err, osError("ENOENT", file))
	}
	return response.Entries[0], nil
}

var statNames = strings.Fields("st_mode st_ino st_dev st_nlink st_uid st_gid st_size st_atime st_mtime st_ctime")

func (f files) statResult(file string, r *reply) (uint32, error) {
	entry, err := f.stat(file)
	if err != nil {
		return 0, err
	}
	kind := 0o100000
	if entry.IsDir {
		kind = 0o040000
	}
	zero, modified := r.int(0), r.float(float64(entry.ModifiedUnixNanos)/1e9)
	items := []uint32{
		r.int(kind | int(entry.Mode)), zero, zero, r.int(1), zero, zero, r.int(int(entry.Size)), modified, modified, modified,
	}
	result := &montypb.Value_NamedTuple{Class: "os.stat_result", Names: statNames, Items: items}
	return r.add(&montypb.Value{Kind: &montypb.Value_NamedTuple_{NamedTuple: result}}), nil
}

func (f files) list(dir string) ([]*isolatepb.FileEntry, error) {
	response, err := f.do(&isolatepb.FileRequest{Op: isolatepb.FileRequest_OP_LIST, Path: dir})
	return response.GetEntries(), err
}

func (f files) names(dir string, r *reply) (uint32, error) {
	entries, err := f.list(dir)
	var names []uint32
	for _, entry := range entries {
		names = append(names, r.str(entry.Name))
	}
	return r.list(names), err
}

// walk gives a tree, its root included, for Monty to list or to match a pattern in.
func (f files) walk(in *montypb.SystemCall_Walk, r *reply) (uint32, error) {
	type found struct {
		path  string // from the root
		depth uint32
		isDir bool
	}
	root, err := f.stat(in.Path)
	if err != nil {
		return 0, err
	}
	var tuples []uint32
	for queue := []found{{isDir: root.IsDir}}; len(queue) > 0; queue = queue[1:] {
		next := queue[0]
		tuples = append(tuples, r.tuple(r.str(next.path), r.bool(next.isDir), r.bool(!next.isDir), r.bool(false)))
		if !next.isDir || in.Depth != nil && next.depth >= *in.Depth {
			continue
		}
		entries, err := f.list(path.Join(in.Path, next.path))
		if err != nil {
			return 0, err
		}
		for _, entry := range entries {
			queue = append(queue, found{path.Join(next.path, entry.Name), next.depth + 1, entry.IsDir})
		}
	}
	return r.list(tuples), nil
}

func (f files) read(file string) (data []byte, _ error) {
	// The data is in Monty twice at first: in the message, and as an object.
	for int64(len(data)) <= f.maxBytes/2 {
		response, err := f.do(&isolatepb.FileRequest{Op: isolatepb.FileRequest_OP_READ, Path: file, Offset: int64(len(data))})
		if err != nil {
			return nil, err
		}
		data = append(data, response.Data...)
		if len(response.Data) < isolatepb.MaxFileBytes && int64(len(data)) <= f.maxBytes/2 {
			return data, nil
		}
	}
	return nil, raised{&montypb.Exception{Class: memoryError, Message: fmt.Sprintf(
		"a file is read whole here, and %s is over half of the isolate's %d MiB of memory; %s",
		file, f.maxBytes>>20, useMoreMemory)}}
}

func (f files) readText(file string, r *reply) (uint32, error) {
	data, err := f.read(file)
	if err != nil {
		return 0, err
	}
	text := string(data)
	for at, char := range text {
		if char == utf8.RuneError && !strings.HasPrefix(text[at:], "\uFFFD") {
			return 0, raised{&montypb.Exception{Class: "UnicodeDecodeError", Message: fmt.Sprintf(
				"'utf-8' codec can't decode byte %#02x in position %d", text[at], at)}}
		}
	}
	// Monty changes line ends as open() is told to, but not for Path.read_text, which makes the same call.
	if i := slices.Index(*f.unread, file); i >= 0 {
		*f.unread = slices.Delete(*f.unread, i, i+1)
		return r.str(text), nil
	}
	return r.str(source.LineEnds.Replace(text)), nil
}

// write takes OP_WRITE or OP_APPEND. Either makes the file if it is missing.
func (f files) write(op isolatepb.FileRequest_Op, in *montypb.SystemCall_Write) error {
	if len(in.Data) == 0 {
		_, err := f.do(&isolatepb.FileRequest{Op: op, Path: in.Path})
		return err
	}
	for part := range slices.Chunk(in.Data, isolatepb.MaxFileBytes) {
		if _, err := f.do(&isolatepb.FileRequest{Op: op, Path: in.Path, Data: part}); err != nil {
			return err
		}
		op = isolatepb.FileRequest_OP_APPEND
	}
	return nil
}

func (f files) open(in *montypb.SystemCall_OpenFile) error {
	nothing := &montypb.SystemCall_Write{Path: in.Path}
	switch {
	case strings.HasPrefix(in.Mode, "w"):
		return f.write(isolatepb.FileRequest_OP_WRITE, nothing)
	case strings.HasPrefix(in.Mode, "a"):
		return f.write(isolatepb.FileRequest_OP_APPEND, nothing)
	}
	entry, err := f.stat(in.Path)
	if entry.GetIsDir() {
		return osError("EISDIR", in.Path)
	}
	if err == nil && in.Mode == "r" {
		*f.unread = append((*f.unread)[max(0, len(*f.unread)-maxUnread+1):], in.Path)
	}
	return err
}

func (f files) create(file string) error {
	if _, err := f.stat(file); err == nil {
		return osError("EEXIST", file)
	}
	return f.write(isolatepb.FileRequest_OP_APPEND, &montypb.SystemCall_Write{Path: file})
}

func (f files) makeDir(in *montypb.SystemCall_MakeDir) error {
	if entry, err := f.stat(in.Path); err == nil {
		if in.MayExist && entry.IsDir {
			return nil
		}
		return osError("EEXIST", in.Path)
	}
	_, err := f.do(&isolatepb.FileRequest{Op: isolatepb.FileRequest_OP_MAKE_DIR, Path: in.Path, Recursive: in.Parents})
	return err
}

func (f files) remove(file string, wantsDir bool) error {
	entry, err := f.stat(file)
	switch {
	case err != nil:
		return err
	case entry.IsDir && !wantsDir:
		return osError("EISDIR", file)
	case !entry.IsDir && wantsDir:
		return osError("ENOTDIR", file)
	}
	_, err = f.do(&isolatepb.FileRequest{Op: isolatepb.FileRequest_OP_REMOVE, Path: file})
	return err
}
