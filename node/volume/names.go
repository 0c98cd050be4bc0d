package volume

import (
	"bytes"
	"errors"
	"slices"
	"syscall"

	"skerry.dev/skerry/proto/volumepb"
)

const permissionBits = 0o7777

// make adds a file, a directory or a symbolic link.
func (fl *files) make(dir uint64, name []byte, spec *volumepb.Make) (n *inode, err error) {
	switch kind := (&inode{Mode: spec.Mode}); {
	case !isFile(kind) && !isDir(kind) && !isSymlink(kind):
		return nil, syscall.EPERM
	case len(spec.Target) > volumepb.MaxPath:
		return nil, syscall.ENAMETOOLONG
	case isSymlink(kind) != (len(spec.Target) > 0), bytes.IndexByte(spec.Target, 0) >= 0:
		return nil, syscall.EINVAL
	}
	n, err = fl.find(dir, name)
	switch {
	case errors.Is(err, errNoEntry):
		return fl.create(dir, name, spec)
	case err != nil:
		return nil, err
	case isFile(n) && spec.OrOpen && spec.Truncate:
		return n, fl.resize(n, 0)
	case isFile(n) && spec.OrOpen:
		return n, nil
	default:
		return nil, syscall.EEXIST
	}
}

// create is make, for a name that is free.
func (fl *files) create(dir uint64, name []byte, spec *volumepb.Make) (n *inode, err error) {
	if err := fl.makeRoom(1, 0); err != nil {
		return nil, err
	}
	err = fl.update(func(t *tree) error {
		parent, err := t.directory(dir)
		if err != nil {
			return err
		}
		n = t.newInode(spec)
		if parent.Mode&syscall.S_ISGID != 0 {
			n.Gid = parent.Gid
			if isDir(n) {
				n.Mode |= syscall.S_ISGID
			}
		}
		t.attach(dir, name, n)
		return nil
	})
	return n, err
}

func (fl *files) find(dir uint64, name []byte) (n *inode, err error) {
	err = fl.view(func(t *tree) error {
		n, err = t.find(dir, name)
		return err
	})
	return n, err
}

func (fl *files) load(number uint64) (n *inode, err error) {
	err = fl.view(func(t *tree) error {
		n, err = t.load(number)
		return err
	})
	return n, err
}

func (fl *files) list(dir uint64, after []byte, limit int) (found []child, err error) {
	err = fl.view(func(t *tree) error {
		if _, err = t.directory(dir); err == nil {
			found, err = t.children(dir, after, limit)
		}
		return err
	})
	return found, err
}

func (fl *files) link(dir uint64, name []byte, number uint64) (n *inode, err error) {
	if err := fl.makeRoom(1, 0); err != nil {
		return nil, err
	}
	err = fl.update(func(t *tree) error {
		taken, err := t.find(dir, name)
		if err != nil && !errors.Is(err, errNoEntry) {
			return err
		}
		n, err = t.load(number)
		switch {
		case err != nil:
			return err
		case taken != nil:
			return syscall.EEXIST
		case isDir(n):
			return syscall.EPERM
		case n.Links == 0:
			return syscall.ENOENT
		}
		t.attach(dir, name, n)
		return nil
	})
	return n, err
}

// displace unlinks n, which has to be an empty directory or, without wantDir, none. It
// reports whether n is kept for the request's sandbox, which has it open.
func (t *tree) displace(req *volumepb.Request, dir uint64, name []byte, n *inode, wantDir bool) (bool, error) {
	children, err := t.children(n.Number, nil, 1)
	switch {
	case err != nil:
		return false, err
	case wantDir && !isDir(n):
		return false, syscall.ENOTDIR
	case !wantDir && isDir(n):
		return false, syscall.EISDIR
	case len(children) > 0:
		return false, syscall.ENOTEMPTY
	case n.Links == 1 && slices.Contains(req.Open, n.Number):
		t.unlink(dir, name, n, req.SandboxId)
		return true, nil
	}
	t.unlink(dir, name, n, "")
	return false, nil
}

// remove takes a name away. kept is its inode if that is kept for the request's sandbox.
func (fl *files) remove(req *volumepb.Request, wantDir bool) (kept *inode, err error) {
	err = fl.update(func(t *tree) error {
		n, err := t.find(req.Inode, req.Name)
		if err != nil {
			return err
		}
		isKept, err := t.displace(req, req.Inode, req.Name, n, wantDir)
		if isKept {
			kept = n
		}
		return err
	})
	return kept, err
}

// rename moves a name. kept is the inode that it replaces, if that is kept for the request's sandbox.
func (fl *files) rename(req *volumepb.Request, to *volumepb.Rename) (kept *inode, err error) {
	err = fl.update(func(t *tree) error {
		n, err := t.find(req.Inode, req.Name)
		if err != nil {
			return err
		}
		old, err := t.find(to.Directory, to.Name)
		switch {
		case err != nil && !errors.Is(err, errNoEntry):
			return err
		case old != nil && to.NoReplace:
			return syscall.EEXIST
		case old.GetNumber() == n.Number:
			return nil
		case isDir(n) && t.isWithin(to.Directory, n.Number):
			return syscall.EINVAL
		}
		if old != nil {
			isKept, err := t.displace(req, to.Directory, to.Name, old, isDir(n))
			if err != nil {
				return err
			}
			if isKept {
				kept = old
			}
		}
		t.detach(req.Inode, req.Name, n)
		t.attach(to.Directory, to.Name, n)
		return nil
	})
	return kept, err
}

// isWithin reports whether dir is top, or is under it.
func (t *tree) isWithin(dir, top uint64) bool {
	for dir != top && dir != 0 {
		n, err := t.load(dir)
		t.note(err)
		dir = n.GetParent()
	}
	return dir == top
}
