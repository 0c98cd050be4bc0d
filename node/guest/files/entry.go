package files

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/timestamppb"

	"skerry.dev/skerry/node/fileapi"
	"skerry.dev/skerry/node/guest/account"
	"skerry.dev/skerry/proto/e2b/filesystempb"
)

// describe returns the entry for path, which it follows only to learn the type
// of a symbolic link's target.
func describe(path string, names account.Names) (*filesystempb.Entry, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return nil, err
	}
	owner := info.Sys().(*syscall.Stat_t)
	entry := &filesystempb.Entry{
		Name:        fileapi.ToText(info.Name()),
		Path:        fileapi.ToText(path),
		Type:        typeOf(info),
		Size:        info.Size(),
		Mode:        uint32(info.Mode().Perm()),
		Permissions: info.Mode().String(),
		Owner:       names.User(owner.Uid),
		Group:       names.Group(owner.Gid),
		Metadata:    readMetadata(path),
	}
	// One file dated after the year 9999 must not fail a whole listing.
	entry.ModifiedTime = timestamppb.New(info.ModTime())
	if !entry.ModifiedTime.IsValid() {
		entry.ModifiedTime = new(timestamppb.Timestamp)
	}
	if entry.Type == filesystempb.FileType_FILE_TYPE_SYMLINK {
		target, err := followLinks(path)
		if err != nil {
			target, _ = os.Readlink(path)
		} else if info, err := os.Stat(target); err == nil {
			entry.Type = typeOf(info)
		}
		entry.IsSymlink = true
		entry.SymlinkTarget = new(fileapi.ToText(target))
	}
	return entry, nil
}

func typeOf(info fs.FileInfo) filesystempb.FileType {
	switch info.Mode().Type() {
	case fs.ModeDir:
		return filesystempb.FileType_FILE_TYPE_DIRECTORY
	case fs.ModeSymlink:
		return filesystempb.FileType_FILE_TYPE_SYMLINK
	default:
		return filesystempb.FileType_FILE_TYPE_FILE
	}
}

// followLinks returns where a write to path would land, which need not exist.
func followLinks(path string) (string, error) {
	const maxLinks = 40 // as in Linux
	for range maxLinks {
		target, err := os.Readlink(path)
		if err != nil {
			return path, nil // not a link; whoever uses path meets any other trouble
		}
		if !filepath.IsAbs(target) {
			target = filepath.Dir(path) + "/" + target
		}
		// ".." after a linked directory cannot be resolved by looking at the text.
		dir, name := filepath.Split(target)
		if resolved, err := filepath.EvalSymlinks(dir); err == nil {
			dir = resolved
		}
		path = filepath.Join(dir, name)
	}
	return "", &fs.PathError{Op: "follow", Path: path, Err: syscall.ELOOP}
}

func writeMetadata(path string, metadata map[string]string) error {
	for key, value := range metadata {
		if err := unix.Lsetxattr(path, fileapi.MetadataAttrPrefix+key, []byte(value), 0); err != nil {
			return fmt.Errorf("storing metadata %q: %w", key, err)
		}
	}
	return nil
}

// readMetadata leaves out what cannot be read, or lies beyond fileapi.MaxMetadataSize.
func readMetadata(path string) map[string]string {
	var buf [fileapi.MaxMetadataSize]byte
	n, err := unix.Listxattr(path, buf[:])
	if err != nil || n == 0 {
		return nil
	}
	metadata := make(map[string]string)
	room := len(buf)
	for attr := range strings.SplitSeq(string(buf[:n]), "\x00") {
		if key, ok := strings.CutPrefix(attr, fileapi.MetadataAttrPrefix); ok {
			if n, err := unix.Getxattr(path, attr, buf[:]); err == nil && n <= room {
				metadata[fileapi.ToText(key)] = fileapi.ToText(string(buf[:n]))
				room -= n
			}
		}
	}
	return metadata
}
