// Package files is an isolate's file system. It has directories and regular files, and lives in the
// isolate's state, so no path in it is ever a path of the host.
//
// Each file or directory is a version, which never changes: a write ends one and begins another. A mark
// ends a period, and a version that has ended is kept for as long as it was there at some mark. That is
// all that a diff needs, whether since a snapshot or since a timeline's last step. Versions are in
// memory while the files are among those that the node has used last, and contents never are.
package files

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/fileapi"
	"skerry.dev/skerry/node/isolate/booking"
	"skerry.dev/skerry/node/isolate/state"
	"skerry.dev/skerry/proto/isolatefilespb"
	"skerry.dev/skerry/proto/stored"
)

// Format is the version of what is stored.
const Format = 1

// Home is that of the default user.
const Home = "/home/user"

// KeyPrefix starts the keys that a snapshot of the files alone has to keep.
const KeyPrefix = "f/"

const (
	headKey = KeyPrefix + "head"
	// An ID in hex follows each of these.
	versionPrefix  = KeyPrefix + "v/"
	contentsPrefix = KeyPrefix + "c/"
	keptPrefix     = KeyPrefix + "k/" // by the version's ID
	// secretsKey goes with the isolate's memory, as a guest's secrets do.
	secretsKey = "r/secrets"
)

func keyOf(prefix string, id uint64) string { return prefix + strconv.FormatUint(id, 16) }

// An FS is one isolate's files. It is safe for concurrent use, and has no goroutine and no open file.
type FS struct {
	state    *state.State
	limit    limit
	watchers fileapi.Watchers
	memory   atomic.Int64
	calls    booking.Share
	cached   cacheEntry

	mu      sync.Mutex
	head    *isolatefilespb.Head // nil until it is needed; replaced, never modified
	tree    *tree                // nil until it is needed
	staged  int64                // the bytes of uploads that are under way
	watches map[*watch]bool
	// These outlast the tree.
	uploading       map[uint64]bool // the IDs of contents that no file has yet
	lastID          uint64
	isStateUnloaded bool
}

// New returns the files in a state, which may take diskBytes. It reads nothing yet.
func New(s *state.State, diskBytes int64) *FS {
	f := &FS{state: s, limit: limitFor(diskBytes)}
	f.watchers.Book = func() fileapi.Booking { return callsBudget.Book(&f.calls) }
	return f
}

// MemoryBytes estimates what the files take of the agent's memory while they are loaded. It never waits.
func (f *FS) MemoryBytes() int64 { return f.memory.Load() }

// withTree calls use with mu held, and with the head and the tree loaded.
func (f *FS) withTree(use func() error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.loadTree(); err != nil {
		return err
	}
	defer trees.use(f)
	return use()
}

// The caller of the methods below holds mu.

// read leaves m as it is if the key has no value.
func (f *FS) read(key string, m stored.Message) error {
	data, err := f.state.Get(key)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		err = stored.Decode(data, m, Format)
	}
	return unreadable(err)
}

// unreadable hides a host's errno, which would pass for one about the user's path.
func unreadable(err error) error {
	if err == nil {
		return nil
	}
	return errors.New("the sandbox's files cannot be read: " + err.Error())
}

func put(key string, m proto.Message) state.Change {
	data, _ := proto.Marshal(m) // its strings are valid: they are ours, ASCII, or from other messages
	return state.Put(key, data)
}

func (f *FS) loadHead() error {
	if f.head != nil {
		return nil
	}
	head := &isolatefilespb.Head{Format: Format, Period: 1, Origin: &isolatefilespb.Mark{}}
	if err := f.read(headKey, head); err != nil {
		return err
	}
	f.head = head
	return nil
}

func (f *FS) loadTree() error {
	if f.tree != nil {
		return nil
	}
	if f.isStateUnloaded {
		loads <- struct{}{}
		defer func() { <-loads }()
		if err := f.state.Load(); err != nil {
			return unreadable(err)
		}
		f.isStateUnloaded = false
	}
	if err := f.readTree(); err != nil {
		f.unload()
		return err
	}
	trees.use(f)
	return nil
}

func (f *FS) readTree() error {
	if err := f.loadHead(); err != nil {
		return err
	}
	t := newTree()
	t.lastID = f.lastID
	for _, key := range f.state.Keys(versionPrefix) {
		v := &version{}
		data, err := f.state.Get(key)
		if err == nil {
			err = proto.Unmarshal(data, v)
		}
		if err != nil {
			return unreadable(err)
		}
		t.add(v)
	}
	if t.live["/"] == nil {
		t.seed()
	}
	if err := f.removeStrays(t); err != nil {
		return unreadable(err)
	}
	f.tree = t
	f.prune()
	return nil
}

// removeStrays removes the contents of uploads that were under way at a snapshot, or when an agent ended.
func (f *FS) removeStrays(t *tree) error {
	isUsed := map[uint64]bool{}
	for _, v := range t.live {
		isUsed[v.Contents] = true
	}
	var deletions []state.Change
	for _, key := range f.state.Keys(contentsPrefix) {
		id, err := strconv.ParseUint(strings.TrimPrefix(key, contentsPrefix), 16, 64)
		if err != nil {
			return fmt.Errorf("the key %q is not one of ours", key)
		}
		t.lastID = max(t.lastID, id)
		if !isUsed[id] && !f.uploading[id] {
			deletions = append(deletions, state.Delete(key))
		}
	}
	if len(deletions) > 0 {
		_ = f.state.Commit(deletions...) // or the next load does, and the files can be read meanwhile
	}
	return nil
}
