package volume

import (
	"bytes"
	"slices"
	"syscall"

	"skerry.dev/skerry/proto/volumepb"
)

const permissionBits = 0o7777

// make adds a file, a directory or a symbolic link.
func (v *volume) make(dir uint64, name []byte, spec *volumepb.Make) (n *inode, err error) {
	switch kind := (&inode{Mode: spec.Mode}); {
	case !isFile(kind) && !isDir(kind) && !isSymlink(kind):
		return nil, syscall.EPERM
	case len(spec.Target) > volumepb.MaxPath:
		return nil, syscall.ENAMETOOLONG
	case isSymlink(kind) != (len(spec.Target) > 0), bytes.IndexByte(spec.Target, 0) >= 0:
		return nil, syscall.EINVAL
	}
	switch n, err = v.find(dir, name); {
	case err != nil:
		return nil, err
	case isFile(n) && spec.OrOpen && spec.Truncate:
		return n, v.resize(n, 0)
	case isFile(n) && spec.OrOpen:
		return n, nil
	case n != nil:
		return nil, syscall.EEXIST
	}
	if err := v.makeRoom(1, 0); err != nil {
		return nil, err
	}
	err = v.update(func(t *tree) error {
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

func (v *volume) find(dir uint64, name []byte) (n *inode, err error) {
	err = v.view(func(t *tree) error {
		n, err = t.find(dir, name)
		return err
	})
	return n, err
}

func (v *volume) load(number uint64) (n *inode, err error) {
	err = v.view(func(t *tree) error {
		n, err = t.load(number)
		return err
	})
	return n, err
}

func (v *volume) list(dir uint64, after []byte, limit int) (found []child, err error) {
	err = v.view(func(t *tree) error {
		if _, err = t.directory(dir); err == nil {
			found, err = t.children(dir, after, limit)
		}
		return err
	})
	return found, err
}

func (v *volume) link(dir uint64, name []byte, number uint64) (n *inode, err error) {
	if err := v.makeRoom(1, 0); err != nil {
		return nil, err
	}
	err = v.update(func(t *tree) error {
		taken, err := t.find(dir, name)
		if err == nil {
			n, err = t.load(number)
		}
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
// returns n if that is kept for the request's sandbox.
func (t *tree) displace(req *volumepb.Request, dir uint64, name []byte, n *inode, wantDir bool) (kept *inode, _ error) {
	switch children, err := t.children(n.Number, nil, 1); {
	case err != nil:
		return nil, err
	case wantDir && !isDir(n):
		return nil, syscall.ENOTDIR
	case !wantDir && isDir(n):
		return nil, syscall.EISDIR
	case len(children) > 0:
		return nil, syscall.ENOTEMPTY
	case n.Links == 1 && slices.Contains(req.Open, n.Number):
		t.unlink(dir, name, n, req.SandboxId)
		return n, nil
	}
	t.unlink(dir, name, n, "")
	return nil, nil
}

func (v *volume) remove(req *volumepb.Request, wantDir bool) (kept *inode, err error) {
	err = v.update(func(t *tree) error {
		n, err := t.lookup(req.Inode, req.Name)
		if err == nil {
			kept, err = t.displace(req, req.Inode, req.Name, n, wantDir)
		}
		return err
	})
	return kept, err
}

func (v *volume) rename(req *volumepb.Request, to *volumepb.Rename) (kept *inode, err error) {
	err = v.update(func(t *tree) error {
		n, err := t.lookup(req.Inode, req.Name)
		if err != nil {
			return err
		}
		switch old, err := t.find(to.Directory, to.Name); {
		case err != nil:
			return err
		case old != nil && to.NoReplace:
			return syscall.EEXIST
		case old.GetNumber() == n.Number:
			return nil
		case isDir(n) && t.isWithin(to.Directory, n.Number):
			return syscall.EINVAL
		case old != nil:
			if kept, err = t.displace(req, to.Directory, to.Name, old, isDir(n)); err != nil {
				return err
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
