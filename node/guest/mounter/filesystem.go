package mounter

import (
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/volumepb"
)

type (
	request = volumepb.Request
	// cancel is never closed, since requests are taken one at a time.
	cancel = <-chan struct{}
)

var nothing = &volumepb.Nothing{}

// A filesystem turns the kernel's requests into the home's. Node IDs are the volume's
// inodes. The kernel may cache names, but not attributes: gVisor would not notice that
// its own change has changed a directory's.
type filesystem struct {
	fuse.RawFileSystem // refuses the rest
	home               *session
	locker             *locker

	open       map[uint64]int  // how often each inode is
	kept       map[uint64]bool // those of them that have no name
	listings   map[uint64][]*volumepb.Entry
	lastHandle uint64
}

func newFilesystem(link *nodeLink, k kernel) *filesystem {
	home := &session{cache: newCache(link), writers: map[uint64]bool{}}
	return &filesystem{
		RawFileSystem: fuse.NewDefaultRawFileSystem(),
		home:          home,
		locker:        &locker{home: home, state: &home.locks, kernel: k},
		open:          map[uint64]int{},
		kept:          map[uint64]bool{},
		listings:      map[uint64][]*volumepb.Entry{},
	}
}

// describe sends a request whose reply has attributes.
func (f *filesystem) describe(req *request, out *fuse.Attr) fuse.Status {
	reply, status := f.home.do(req)
	setAttributes(reply.Attributes, out)
	return status
}

func setAttributes(n *volumepb.Inode, out *fuse.Attr) {
	if n == nil {
		return
	}
	*out = fuse.Attr{
		Ino: n.Number, Mode: n.Mode, Nlink: n.Links, Owner: fuse.Owner{Uid: n.Uid, Gid: n.Gid},
		Size: uint64(n.Size), Blocks: uint64(n.Size+511) / 512, Blksize: volumepb.MaxData,
	}
	out.SetTimes(new(time.Unix(0, n.AtimeNs)), new(time.Unix(0, n.MtimeNs)), new(time.Unix(0, n.CtimeNs)))
}

func (f *filesystem) entry(req *request, out *fuse.EntryOut) fuse.Status {
	status := f.describe(req, &out.Attr)
	out.NodeId = out.Ino
	out.SetEntryTimeout(f.home.cache.left())
	return status
}

func (f *filesystem) Lookup(_ cancel, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	return f.entry(&request{Inode: in.NodeId, Name: []byte(name), Kind: &volumepb.Request_Stat{Stat: nothing}}, out)
}

func (f *filesystem) GetAttr(_ cancel, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	return f.describe(&request{Inode: in.NodeId, Kind: &volumepb.Request_Stat{Stat: nothing}}, &out.Attr)
}

func (f *filesystem) Readlink(_ cancel, in *fuse.InHeader) ([]byte, fuse.Status) {
	reply, status := f.home.do(&request{Inode: in.NodeId, Kind: &volumepb.Request_Stat{Stat: nothing}})
	return reply.Attributes.GetTarget(), status
}

func (f *filesystem) SetAttr(_ cancel, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	change := &volumepb.Change{Mode: given(in.GetMode()), Uid: given(in.GetUID()), Gid: given(in.GetGID())}
	if size, ok := in.GetSize(); ok {
		change.Size = new(int64(size))
	}
	if in.Valid&fuse.FATTR_ATIME != 0 {
		change.AtimeNs = timeOf(in.Atime, in.Atimensec)
	}
	if in.Valid&fuse.FATTR_MTIME != 0 {
		change.MtimeNs = timeOf(in.Mtime, in.Mtimensec)
	}
	handle, _ := in.GetFh()
	reply, status := f.home.doThrough(handle, &request{Inode: in.NodeId, Kind: &volumepb.Request_Change{Change: change}})
	setAttributes(reply.Attributes, &out.Attr)
	return status
}

func given(value uint32, ok bool) *uint32 {
	if !ok {
		return nil
	}
	return &value
}

// timeOf does without the flags for "now". Linux sends that time too, and gVisor mixes them up.
func timeOf(seconds uint64, nanoseconds uint32) *int64 {
	if nanoseconds == unix.UTIME_NOW {
		return new(time.Now().UnixNano())
	}
	return new(time.Unix(int64(seconds), int64(nanoseconds)).UnixNano())
}

func (f *filesystem) make(in *fuse.InHeader, name string, spec *volumepb.Make, out *fuse.EntryOut) fuse.Status {
	spec.Uid, spec.Gid = in.Uid, in.Gid
	return f.entry(&request{Inode: in.NodeId, Name: []byte(name), Kind: &volumepb.Request_Make{Make: spec}}, out)
}

func (f *filesystem) Mknod(_ cancel, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	return f.make(&in.InHeader, name, &volumepb.Make{Mode: in.Mode &^ in.Umask}, out)
}

func (f *filesystem) Mkdir(_ cancel, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return f.make(&in.InHeader, name, &volumepb.Make{Mode: syscall.S_IFDIR | in.Mode&^in.Umask}, out)
}

func (f *filesystem) Symlink(_ cancel, in *fuse.InHeader, target, name string, out *fuse.EntryOut) fuse.Status {
	return f.make(in, name, &volumepb.Make{Mode: syscall.S_IFLNK | 0o777, Target: []byte(target)}, out)
}

func (f *filesystem) Create(_ cancel, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	spec := &volumepb.Make{
		Mode:     syscall.S_IFREG | in.Mode&^in.Umask,
		OrOpen:   in.Flags&syscall.O_EXCL == 0,
		Truncate: in.Flags&syscall.O_TRUNC != 0,
	}
	status := f.make(&in.InHeader, name, spec, &out.EntryOut)
	if status.Ok() {
		f.opened(out.NodeId, in.Flags, &out.OpenOut)
	}
	return status
}

func (f *filesystem) Link(_ cancel, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	return f.entry(&request{Inode: in.NodeId, Name: []byte(name), Kind: &volumepb.Request_Link{Link: in.Oldnodeid}}, out)
}

// displace sends a request that may take an open file's last name.
func (f *filesystem) displace(req *request) fuse.Status {
	req.Open = slices.Collect(maps.Keys(f.open))
	req.Open = req.Open[:min(len(req.Open), volumepb.MaxOpen)]
	reply, status := f.home.do(req)
	if reply.Attributes != nil {
		f.kept[reply.Attributes.Number] = true
	}
	return status
}

func (f *filesystem) Unlink(_ cancel, in *fuse.InHeader, name string) fuse.Status {
	return f.displace(removal(in.NodeId, name, &volumepb.Remove{}))
}

func (f *filesystem) Rmdir(_ cancel, in *fuse.InHeader, name string) fuse.Status {
	return f.displace(removal(in.NodeId, name, &volumepb.Remove{Directory: true}))
}

func removal(dir uint64, name string, remove *volumepb.Remove) *request {
	return &request{Inode: dir, Name: []byte(name), Kind: &volumepb.Request_Remove{Remove: remove}}
}

func (f *filesystem) Rename(_ cancel, in *fuse.RenameIn, oldName, newName string) fuse.Status {
	if in.Flags&^unix.RENAME_NOREPLACE != 0 {
		return fuse.EINVAL
	}
	to := &volumepb.Rename{Directory: in.Newdir, Name: []byte(newName), NoReplace: in.Flags != 0}
	return f.displace(&request{Inode: in.NodeId, Name: []byte(oldName), Kind: &volumepb.Request_Rename{Rename: to}})
}

func (f *filesystem) Open(_ cancel, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	f.opened(in.NodeId, in.Flags, out)
	return fuse.OK
}

func (f *filesystem) opened(inode uint64, flags uint32, out *fuse.OpenOut) {
	f.open[inode]++
	f.lastHandle++
	out.Fh = f.lastHandle
	// Linux's cache would split an append at page boundaries, and guess where it went. Without the
	// cache it also refuses a shared mapping, which SQLite's WAL mode takes to be shared with all.
	if flags&syscall.O_ACCMODE != syscall.O_RDONLY {
		out.OpenFlags = fuse.FOPEN_DIRECT_IO
		f.home.writers[out.Fh] = true
	}
}

func (f *filesystem) Release(_ cancel, in *fuse.ReleaseIn) {
	delete(f.home.writers, in.Fh)
	f.locker.releaseLocks(in.Fh)
	f.open[in.NodeId]--
	if f.open[in.NodeId] > 0 {
		return
	}
	delete(f.open, in.NodeId)
	if f.kept[in.NodeId] {
		delete(f.kept, in.NodeId)
		// If this fails, the file goes with the sandbox.
		f.home.do(&request{Inode: in.NodeId, Kind: &volumepb.Request_Release{Release: nothing}})
	}
}

func (f *filesystem) Read(_ cancel, in *fuse.ReadIn, _ []byte) (fuse.ReadResult, fuse.Status) {
	read := &volumepb.Read{Offset: int64(in.Offset), Length: in.Size}
	reply, status := f.home.doThrough(in.Fh, &request{Inode: in.NodeId, Kind: &volumepb.Request_Read{Read: read}})
	return fuse.ReadResultData(reply.Data), status
}

func (f *filesystem) Write(_ cancel, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	write := &volumepb.Write{Offset: int64(in.Offset), Data: data, Append: in.Flags&syscall.O_APPEND != 0}
	_, status := f.home.doThrough(in.Fh, &request{Inode: in.NodeId, Kind: &volumepb.Request_Write{Write: write}})
	return uint32(len(data)), status
}

func (f *filesystem) Fsync(_ cancel, in *fuse.FsyncIn) fuse.Status {
	_, status := f.home.doThrough(in.Fh, &request{Inode: in.NodeId, Kind: &volumepb.Request_Sync{Sync: nothing}})
	return status
}

func (f *filesystem) FsyncDir(cancel, *fuse.FsyncIn) fuse.Status { return fuse.OK }

func (f *filesystem) OpenDir(_ cancel, _ *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	f.lastHandle++
	out.Fh = f.lastHandle
	return fuse.OK
}

// ReadDir keeps what it has listed, since the kernel asks by position and the home goes by name.
func (f *filesystem) ReadDir(_ cancel, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	listing := f.listings[in.Fh]
	if in.Offset == 0 || listing == nil {
		listing = []*volumepb.Entry{
			{Name: []byte("."), Inode: in.NodeId, Mode: syscall.S_IFDIR},
			{Name: []byte(".."), Mode: syscall.S_IFDIR},
		}
	}
	for uint64(len(listing)) <= max(in.Offset, 2) {
		req := &request{Inode: in.NodeId, Kind: &volumepb.Request_List{List: nothing}}
		if len(listing) > 2 {
			req.Name = listing[len(listing)-1].Name
		}
		reply, status := f.home.do(req)
		if !status.Ok() {
			return status
		}
		if len(reply.Entries) == 0 {
			break
		}
		listing = append(listing, reply.Entries...)
	}
	f.listings[in.Fh] = listing
	for _, e := range listing[min(in.Offset, uint64(len(listing))):] {
		if !out.AddDirEntry(fuse.DirEntry{Name: string(e.Name), Ino: e.Inode, Mode: e.Mode}) {
			break
		}
	}
	return fuse.OK
}

func (f *filesystem) ReleaseDir(in *fuse.ReleaseIn) {
	delete(f.listings, in.Fh)
	f.locker.releaseLocks(in.Fh)
}

func (f *filesystem) StatFs(_ cancel, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	const block = 4096
	reply, status := f.home.do(&request{Kind: &volumepb.Request_Usage{Usage: nothing}})
	total := uint64(reply.LimitBytes / block)
	free := uint64(max(reply.LimitBytes-reply.UsedBytes, 0) / block)
	*out = fuse.StatfsOut{
		Blocks: total, Bfree: free, Bavail: free, Files: total, Ffree: free,
		Bsize: block, Frsize: block, NameLen: volumepb.MaxName,
	}
	return status
}

// Flush comes with each close, which ends the process's fcntl locks on the file.
func (f *filesystem) Flush(_ cancel, in *fuse.FlushIn) fuse.Status {
	if in.LockOwner == 0 { // gVisor unlocks by itself, and stops flushing after this
		return fuse.ENOSYS
	}
	f.locker.unlockFile(in.NodeId, in.LockOwner)
	return fuse.OK
}

func (f *filesystem) GetLk(_ cancel, in *fuse.LkIn, out *fuse.LkOut) fuse.Status {
	return f.locker.findConflict(in, out)
}

func (f *filesystem) SetLk(_ cancel, in *fuse.LkIn) fuse.Status { return f.locker.setLock(in, false) }

func (f *filesystem) SetLkw(_ cancel, in *fuse.LkIn) fuse.Status { return f.locker.setLock(in, true) }

// gVisor passes ENOSYS on to programs, which expect this of a filesystem that lacks a feature.
const unsupported = fuse.Status(syscall.EOPNOTSUPP)

func (f *filesystem) Fallocate(cancel, *fuse.FallocateIn) fuse.Status { return unsupported }

func (f *filesystem) GetXAttr(cancel, *fuse.InHeader, string, []byte) (uint32, fuse.Status) {
	return 0, unsupported
}

func (f *filesystem) ListXAttr(cancel, *fuse.InHeader, []byte) (uint32, fuse.Status) {
	return 0, fuse.OK
}

func (f *filesystem) SetXAttr(cancel, *fuse.SetXAttrIn, string, []byte) fuse.Status {
	return unsupported
}

func (f *filesystem) RemoveXAttr(cancel, *fuse.InHeader, string) fuse.Status { return unsupported }
