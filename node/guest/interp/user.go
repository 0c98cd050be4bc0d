package interp

import (
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// User is an account that kernels run as.
type User struct {
	Name, Home string
	UID, GID   uint32
	Groups     []uint32
}

var root = User{Name: "root", Home: "/root", Groups: []uint32{0}}

// mayEnter reports whether the modes of dir and of its parents let u work there.
func (u User) mayEnter(dir string) bool {
	target, err := filepath.EvalSymlinks(dir)
	if u.UID == 0 || err != nil {
		return true // the kernel's start then says what is wrong
	}
	for _, path := range []string{dir, target} {
		for ; path != "/"; path = filepath.Dir(path) {
			if info, err := os.Stat(path); err == nil && !u.maySearch(info.Sys().(*syscall.Stat_t)) {
				return false
			}
		}
	}
	return true
}

func (u User) maySearch(dir *syscall.Stat_t) bool {
	switch {
	case dir.Uid == u.UID:
		return dir.Mode&syscall.S_IXUSR != 0
	case dir.Gid == u.GID || slices.Contains(u.Groups, dir.Gid):
		return dir.Mode&syscall.S_IXGRP != 0
	default:
		return dir.Mode&syscall.S_IXOTH != 0
	}
}
