// Package datadir finds an ordinary user's counterpart of a path under /var/lib.
package datadir

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Own returns the counterpart, in $XDG_DATA_HOME or ~/.local/share. It returns path itself if this
// user may write there, as root and the units' users may, or has no home.
func Own(path string) string {
	home := os.Getenv("HOME")
	if home != "" {
		home = filepath.Join(home, ".local", "share")
	}
	data := cmp.Or(os.Getenv("XDG_DATA_HOME"), home)
	if !filepath.IsAbs(data) || !isDenied(path) {
		return path
	}
	return filepath.Join(data, strings.TrimPrefix(path, "/var/lib"))
}

// Existing is Own, but returns path itself unless the counterpart exists.
func Existing(path string) string {
	if _, err := os.Stat(Own(path)); err != nil {
		return path
	}
	return Own(path)
}

func isDenied(path string) bool {
	err := unix.Access(path, unix.W_OK)
	if errors.Is(err, unix.ENOENT) {
		return isDenied(filepath.Dir(path))
	}
	return errors.Is(err, unix.EACCES)
}
