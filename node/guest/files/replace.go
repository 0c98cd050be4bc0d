package files

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"skerry.dev/skerry/node/fileapi"
	"skerry.dev/skerry/node/guest/account"
)

// The name of an upload's temporary file tells watchers what it will become.
const (
	tempPrefix        = ".skerry-upload-"
	tempNewPrefix     = tempPrefix + "new-"
	tempReplacePrefix = tempPrefix + "replace-"
)

type copyBuffer [512 << 10]byte

var copyBuffers = sync.Pool{New: func() any { return new(copyBuffer) }}

// replaceFile gives path the whole of content, or leaves it as it was. A new
// file belongs to user; one that exists keeps its owner and mode.
func replaceFile(path string, content io.Reader, user account.User, metadata map[string]string) (err error) {
	if path, err = followLinks(path); err != nil {
		return err
	}
	prefix := tempNewPrefix
	uid, gid := user.UID, user.GID
	mode := fs.FileMode(0o644)
	switch old, err := os.Lstat(path); {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		if err := makeDirs(filepath.Dir(path), user); err != nil {
			return err
		}
	case err != nil:
		return err
	case !old.Mode().IsRegular():
		return notRegular(path, old)
	default:
		owner := old.Sys().(*syscall.Stat_t)
		prefix = tempReplacePrefix
		uid, gid = owner.Uid, owner.Gid
		mode = old.Mode()
	}

	tempPath := filepath.Join(filepath.Dir(path), prefix+rand.Text())
	temp, err := os.OpenFile(tempPath, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return blame(path, err)
	}
	defer func() {
		if err != nil {
			temp.Close()
			os.Remove(temp.Name())
			err = blame(path, err)
		}
	}()
	if err := writeMetadata(temp.Name(), metadata); err != nil {
		return err
	}
	buf := copyBuffers.Get().(*copyBuffer)
	defer copyBuffers.Put(buf)
	if err := fileapi.CopyInBulk(temp, content, buf[:]); err != nil {
		return err
	}
	if err := temp.Chown(int(uid), int(gid)); err != nil {
		return err
	}
	if err := temp.Chmod(mode); err != nil { // after Chown, which clears set-user-ID
		return err
	}
	if err := temp.Close(); err != nil {
		return err
	}
	return os.Rename(temp.Name(), path)
}

// blame makes an error about the temporary file name the one that was asked for.
func blame(path string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		pathErr.Path = path
	}
	return err
}

func notRegular(path string, info fs.FileInfo) error {
	if info.IsDir() {
		return fileapi.IsADirectory(path)
	}
	return fileapi.Invalid("%q is not a regular file", path)
}
