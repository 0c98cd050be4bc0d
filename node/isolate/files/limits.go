package files

import (
	"fmt"
	"syscall"
)

const (
	// A disk has room for a file or a directory in each bytesPerEntry, as ext4 has by default.
	bytesPerEntry = 16 << 10
	minEntries    = 1024
	maxEntries    = 50_000
	// nameBytesPerEntry is the average that paths and metadata may take. They are in the agent's memory.
	nameBytesPerEntry = 256
	// versionOverhead is what a version takes of that beside, with its keys in the state's index.
	versionOverhead = 768
)

// usage is what the files take, and a limit is what they may.
type (
	usage struct{ bytes, entries, nameBytes int64 }
	limit struct{ usage }
)

func limitFor(diskBytes int64) limit {
	entries := min(max(diskBytes/bytesPerEntry, minEntries), maxEntries)
	return limit{usage{bytes: diskBytes, entries: entries, nameBytes: entries * nameBytesPerEntry}}
}

func (u *usage) count(v *version, sign int64) {
	u.bytes += sign * v.Size
	u.entries += sign
	u.nameBytes += sign * nameBytes(v)
}

func (u *usage) memoryBytes() int64 { return u.entries*versionOverhead + u.nameBytes }

func nameBytes(v *version) int64 {
	const perKey = 32
	size := len(v.Path)
	for key, value := range v.Metadata {
		size += perKey + len(key) + len(value)
	}
	return int64(size)
}

// A fullError is an ENOSPC that says which limit was reached.
type fullError string

func (e fullError) Error() string { return "the sandbox's disk is full: " + string(e) }
func (fullError) Unwrap() error   { return syscall.ENOSPC }

func full(format string, args ...any) error {
	return fullError(fmt.Sprintf(format, args...) + "; remove some files, or use the template code-interpreter-v1")
}

// admit returns a fullError if used is beyond the limit.
func (l *limit) admit(used usage) error {
	switch {
	case used.bytes > l.bytes:
		return full("its files take at most %d MB", l.bytes>>20)
	case used.entries > l.entries:
		return full("it has room for %d files and directories", l.entries)
	case used.nameBytes > l.nameBytes:
		return full("its files' paths and metadata take at most %d KiB together", l.nameBytes>>10)
	}
	return nil
}

// checkRoom looks only at what grows, so the files can shrink even if they are over a limit. It needs mu.
func (f *FS) checkRoom(more usage) error {
	grown := func(used, more int64) int64 {
		if more <= 0 {
			return 0
		}
		return used + more
	}
	used := f.tree.used
	return f.limit.admit(usage{
		bytes:     grown(used.bytes+f.staged, more.bytes),
		entries:   grown(used.entries, more.entries),
		nameBytes: grown(used.nameBytes, more.nameBytes),
	})
}
