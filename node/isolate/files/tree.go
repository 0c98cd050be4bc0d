package files

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"skerry.dev/skerry/proto/isolatefilespb"
)

// As in Linux.
const (
	maxNameBytes = 255
	maxPathBytes = 4095
)

type version = isolatefilespb.Version

func pathOf(v *version) string { return string(v.Path) }

// wasThere reports whether a version existed at a mark, which may be nil.
func wasThere(v *version, mark *isolatefilespb.Mark) bool {
	return mark != nil && v.Began <= mark.Period && (v.Ended == 0 || mark.Period < v.Ended)
}

// firstDirs are those of a new file system, by their owners.
var firstDirs = map[string]string{"/": root, "/home": root, Home: defaultUser, "/root": root, "/tmp": root}

// A tree has the versions that are stored. Its paths are absolute and clean.
type tree struct {
	live     map[string]*version
	children map[string]map[string]bool // the paths in each directory that has any
	ended    map[uint64]*version        // by ID
	lastID   uint64                     // of versions and contents alike
	// isStored is false until the first change. A new isolate writes nothing.
	isStored bool

	used       usage // by the live versions
	endedBytes int64 // what the others take of memory
	keptBytes  int64
}

func newTree() *tree {
	return &tree{
		live: map[string]*version{}, children: map[string]map[string]bool{}, ended: map[uint64]*version{},
		isStored: true,
	}
}

func (t *tree) seed() {
	now := time.Now().UnixNano()
	for dir, owner := range firstDirs {
		t.add(&version{Id: t.newID(), Path: []byte(dir), IsDir: true, Owner: owner, ModifiedUnixNanos: now})
	}
	t.isStored = false
}

func (t *tree) newID() uint64 {
	t.lastID++
	return t.lastID
}

func (t *tree) add(v *version) {
	t.lastID = max(t.lastID, v.Id, v.Contents)
	if v.Ended != 0 {
		t.ended[v.Id] = v
		t.countEnded(v, +1)
		return
	}
	name := pathOf(v)
	t.live[name] = v
	t.used.count(v, +1)
	if name != "/" {
		dir := path.Dir(name)
		if t.children[dir] == nil {
			t.children[dir] = map[string]bool{}
		}
		t.children[dir][name] = true
	}
}

func (t *tree) remove(v *version) {
	if v.Ended != 0 {
		delete(t.ended, v.Id)
		t.countEnded(v, -1)
		return
	}
	name := pathOf(v)
	dir := path.Dir(name)
	delete(t.live, name)
	t.used.count(v, -1)
	delete(t.children[dir], name)
	if len(t.children[dir]) == 0 {
		delete(t.children, dir)
	}
}

func (t *tree) countEnded(v *version, sign int64) {
	t.endedBytes += sign * (versionOverhead + nameBytes(v))
	if v.IsKept {
		t.keptBytes += sign * v.Size
	}
}

func checkPath(name string) error {
	if strings.Contains(name, "\x00") {
		return syscall.EINVAL
	}
	if len(name) > maxPathBytes {
		return syscall.ENAMETOOLONG
	}
	for element := range strings.SplitSeq(name, "/") {
		if len(element) > maxNameBytes {
			return syscall.ENAMETOOLONG
		}
	}
	return nil
}

// find fails with the errno that stat would give.
func (t *tree) find(name string) (*version, error) {
	if v := t.live[name]; v != nil {
		return v, nil
	}
	if err := checkPath(name); err != nil {
		return nil, err
	}
	if !t.nearest(name).IsDir {
		return nil, syscall.ENOTDIR
	}
	return nil, syscall.ENOENT
}

// nearest returns the version of a path, or else that of the closest one above it.
func (t *tree) nearest(name string) *version {
	for t.live[name] == nil {
		name = path.Dir(name)
	}
	return t.live[name]
}

// list returns what is in a directory, in order.
func (t *tree) list(dir string) (versions []*version) {
	for _, name := range slices.Sorted(maps.Keys(t.children[dir])) {
		versions = append(versions, t.live[name])
	}
	return versions
}

// appendAll adds v and all below it, each directory before its contents.
func (t *tree) appendAll(versions []*version, v *version) []*version {
	versions = append(versions, v)
	for _, child := range t.list(pathOf(v)) {
		versions = t.appendAll(versions, child)
	}
	return versions
}

// comparePaths puts a directory right before its contents.
func comparePaths(a, b []byte) int {
	rank := func(c byte) int {
		if c == '/' {
			return -1
		}
		return int(c)
	}
	return slices.CompareFunc(a, b, func(x, y byte) int { return cmp.Compare(rank(x), rank(y)) })
}

// isWithin reports whether a path is dir, or lies below it.
func isWithin(name, dir string) bool {
	rest, ok := strings.CutPrefix(name, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}
