package volume

import (
	"errors"
	"path"
	"slices"
	"strings"
	"syscall"

	"skerry.dev/skerry/proto/volumepb"
)

// maxSymlinks is Linux's.
const maxSymlinks = 40

// A spot is where a path leads. Its inode is nil if only the last name is missing.
type spot struct {
	dir  uint64 // 0 if the path does not end in a name
	name []byte
	*inode
}

// A walk says how a path is resolved.
type walk struct {
	// follow is for a symbolic link at the end. Those on the way always are.
	follow bool
	// parents, if not nil, makes the directories that are missing on the way.
	parents *volumepb.Make
}

// resolve finds nothing behind a symbolic link that leads out of the volume, as an
// absolute one does: that means a path of whichever sandbox reads it.
func (v *volume) resolve(text string, how walk) (at spot, err error) {
	if at.inode, err = v.load(volumepb.Root); err != nil {
		return at, err
	}
	for names, followed := namesOf(text), 0; len(names) > 0; {
		name, here := names[0], at.inode
		switch names = names[1:]; {
		case here == nil, name == ".." && here.Number == volumepb.Root:
			return at, syscall.ENOENT
		case !isDir(here):
			return at, syscall.ENOTDIR
		case name == "..":
			at = spot{}
			at.inode, err = v.load(here.Parent)
		default:
			at = spot{dir: here.Number, name: []byte(name)}
			if at.inode, err = v.find(at.dir, at.name); err == nil && at.inode == nil && len(names) > 0 && how.parents != nil {
				at.inode, err = v.make(at.dir, at.name, how.parents)
			}
		}
		switch {
		case err != nil:
			return at, err
		case !isSymlink(at.inode), len(names) == 0 && !how.follow:
		case path.IsAbs(string(at.Target)):
			return at, syscall.ENOENT
		case followed == maxSymlinks:
			return at, syscall.ELOOP
		default:
			names, at, followed = append(namesOf(string(at.Target)), names...), spot{inode: here}, followed+1
		}
	}
	return at, v.complete(at.inode)
}

// existing is resolve, for a path that has to be there.
func (v *volume) existing(text string, how walk) (spot, error) {
	at, err := v.resolve(text, how)
	if err == nil && at.inode == nil || errors.Is(err, syscall.ENOTDIR) {
		err = syscall.ENOENT
	}
	return at, err
}

func namesOf(text string) []string {
	return slices.DeleteFunc(strings.Split(text, "/"), func(name string) bool { return name == "" || name == "." })
}
