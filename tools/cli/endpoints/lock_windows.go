package endpoints

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"
)

// lock waits for other processes to leave a directory, and keeps them out until the file is closed.
// Windows cannot lock a directory, so an empty file stands for it.
func lock(dir string) (*os.File, error) {
	file, err := os.OpenFile(filepath.Join(dir, "lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	err = windows.LockFileEx(windows.Handle(file.Fd()), windows.LOCKFILE_EXCLUSIVE_LOCK, 0, 1, 0, new(windows.Overlapped))
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}
