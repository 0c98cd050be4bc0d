//go:build unix

package endpoints

import (
	"os"
	"syscall"
)

// lock waits for other processes to leave a directory, and keeps them out until the file is closed.
func lock(dir string) (*os.File, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}
