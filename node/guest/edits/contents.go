package edits

import (
	"bytes"
	"hash/maphash"
	"slices"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/guestpb"
)

// The uses of pass.buffers.
const (
	oldBuffer = iota
	newBuffer
)

// contents are those of one version of a file. If omitted is set, it says why there is no text.
type contents struct {
	text    []byte
	omitted string
}

func (p *pass) addFile(path string, e *entry) {
	after := p.readNew(path, e, false)
	p.keep(path, e, after, nil)
	p.reportFile(path, nil, contents{}, e, after)
}

func (p *pass) removeFile(path string, e *entry) {
	before := contents{omitted: api.OmittedDiffFull}
	if p.report.hasRoom(e.size) && p.hasTime() || whyUnread(path, e) != "" {
		before = p.readOld(path, e)
	}
	p.reportFile(path, e, before, nil, contents{})
	p.spool.free(e.kept)
}

// checkFile compares two versions of the same kind, and makes e the new one.
func (p *pass) checkFile(path string, e *entry, now status) {
	before := p.readOld(path, e)
	old := *e
	*e = entry{status: now, kept: old.kept}
	after := p.readNew(path, e, old.checksum != 0)
	p.keep(path, e, after, before.text)

	isSame := old.checksum == e.checksum
	if old.checksum == 0 || e.checksum == 0 {
		isSame = old.size == e.size && old.mtime == e.mtime && (old.inImage || old.inode == e.inode)
	}
	switch {
	case !isSame && e.hasContents():
		p.reportFile(path, &old, before, e, after)
	case !old.hasSameAccess(&now):
		p.noteLinks(e)
		p.report.add(path, &guestpb.Edit{Before: p.describe(&old), After: p.describe(e), SameContents: true})
	}
}

// reportFile takes nil for the version that a new file, or a removed one, does not have.
func (p *pass) reportFile(path string, old *entry, before contents, now *entry, after contents) {
	omitted := before.omitted
	if after.omitted != "" {
		omitted = after.omitted
	}
	if omitted == "" && !p.report.hasRoom(int64(len(before.text)+len(after.text))) {
		omitted = api.OmittedDiffFull
	}
	version := func(e *entry, text []byte) *guestpb.Version {
		if e == nil {
			return nil
		}
		v := p.describe(e)
		v.Omitted = omitted
		if omitted == "" {
			v.Contents = bytes.Clone(text)
		}
		return v
	}
	if now != nil {
		p.noteLinks(now)
	}
	p.report.add(path, &guestpb.Edit{Before: version(old, before.text), After: version(now, after.text)})
}

func (p *pass) noteLinks(e *entry) {
	if !e.hasLinks {
		return
	}
	if p.linked == nil {
		p.linked = map[uint64]bool{}
	}
	p.linked[e.inode] = true
}

func (p *pass) describe(e *entry) *guestpb.Version {
	v := &guestpb.Version{Mode: uint32(e.mode)}
	if e.hasContents() {
		v.Size = e.size
		v.Checksum = e.checksum
		v.Identity = maphash.Comparable(p.seed, [3]int64{int64(e.inode), e.size, e.mtime})
	}
	return v
}

// whyUnread returns "" for a file whose contents a diff can have, if they are text.
func whyUnread(path string, e *entry) string {
	switch {
	case guestpb.IsInGit(path):
		return api.OmittedInGit
	case e.size > guestpb.MaxFileBytes:
		return api.OmittedTooLarge
	}
	return ""
}

func (p *pass) readOld(path string, e *entry) contents {
	if why := whyUnread(path, e); why != "" || !e.hasContents() {
		return contents{omitted: why}
	}
	switch {
	case e.inImage:
		return p.read(p.image, path, e, oldBuffer)
	case e.isBinary:
		return contents{omitted: api.OmittedBinary}
	case e.size == 0:
		return contents{}
	}
	text := p.buffer(oldBuffer, e.size)
	if !p.spool.read(e.kept, text) {
		return contents{omitted: api.OmittedNotKept}
	}
	return contents{text: text}
}

// readNew reads a file only if it can be reported or kept, or has to be compared.
func (p *pass) readNew(path string, e *entry, mustCompare bool) contents {
	if why := whyUnread(path, e); why != "" || !e.hasContents() {
		return contents{omitted: why}
	}
	hasRoom := p.report.hasRoom(e.size) || p.spool.hasRoom(int(e.size), isInstalled(path))
	if !mustCompare && (!hasRoom || !p.hasTime()) {
		return contents{omitted: api.OmittedDiffFull}
	}
	return p.read(p.root, path, e, newBuffer)
}

// read also notes in e what it has found.
func (p *pass) read(dir int, path string, e *entry, buffer int) contents {
	text := p.buffer(buffer, e.size)
	n, err := readInto(dir, path, e.kind(), text)
	if err != nil {
		return contents{omitted: api.OmittedNotKept} // it is being changed, so the next pass looks again
	}
	text = text[:n]
	e.size = int64(n)
	e.checksum = maphash.Bytes(p.seed, text) | 1
	e.isBinary = bytes.IndexByte(text, 0) >= 0
	if e.isBinary {
		return contents{omitted: api.OmittedBinary}
	}
	return contents{text: text}
}

func (p *pass) buffer(which int, size int64) []byte {
	p.buffers[which] = slices.Grow(p.buffers[which][:0], int(size))
	return p.buffers[which][:size]
}

func readInto(dir int, path string, kind uint16, text []byte) (int, error) {
	if len(text) == 0 {
		return 0, nil
	}
	if kind == unix.S_IFLNK {
		return unix.Readlinkat(dir, path, text)
	}
	// A pipe may have taken the file's place by now.
	fd, err := unix.Openat(dir, path, unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOATIME|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	filled := 0
	for filled < len(text) {
		n, err := unix.Pread(fd, text[filled:], int64(filled))
		if err != nil || n == 0 {
			return filled, err
		}
		filled += n
	}
	return filled, nil
}

// keep puts a file's contents in the spool, in place of the old text that e.kept has.
func (p *pass) keep(path string, e *entry, now contents, old []byte) {
	if len(now.text) == 0 {
		p.spool.free(e.kept)
		e.kept = slot{}
		return
	}
	e.kept = p.spool.write(e.kept, old, now.text, isInstalled(path))
}
