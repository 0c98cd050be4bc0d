package volume

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/node/store/bucket"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/volumepb"
)

var testKey = bytes.Repeat([]byte("k"), store.MinKeyBytes)

// A region is a real, encrypted store. Tests play its leader.
type region struct {
	*testing.T
	dir string
}

func newRegion(t *testing.T) *region { return regionAt(t, t.TempDir()) }

func regionAt(t *testing.T, dir string) *region {
	r := &region{T: t, dir: dir}
	check(t, r.join().Found(t.Context(), "region"))
	return r
}

func (r *region) join() *store.Store { return r.joinThrough(&link{}) }

func (r *region) joinThrough(l *link) *store.Store {
	var err error
	l.Bucket, err = bucket.Open(r.Context(), r.dir)
	check(r.T, err)
	s, err := store.New(l, testKey)
	check(r.T, err)
	s.Expect("region")
	return s
}

// node returns one with an empty disk.
func (r *region) node(id string) *fixture {
	return &fixture{T: r.T, home: openTestHome(r.T, r.TempDir(), r.join(), quick), id: id}
}

// newVolume returns a node that is the home of one, and reaches the store through l.
func (r *region) newVolume(l *link, timing timing) (*fixture, *volumepb.Volume) {
	record := &volumepb.Volume{Id: ids.NewSandbox("sjc"), Tenant: "acme", Name: "data", LimitBytes: 1 << 40}
	f := &fixture{T: r.T, home: openTestHome(r.T, r.TempDir(), r.joinThrough(l), timing), id: record.Id}
	f.execute(&volumepb.Order{VolumeId: f.id, LimitBytes: record.LimitBytes})
	f.confirm(record)
	f.awaitCopy()
	return f, record
}

// objects returns the size of each under a prefix.
func (r *region) objects(prefix string) map[string]int64 {
	sizes := map[string]int64{}
	err := filepath.Walk(filepath.Join(r.dir, prefix), func(path string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			sizes[path] = info.Size()
		}
		return err
	})
	if !errors.Is(err, fs.ErrNotExist) {
		check(r.T, err)
	}
	return sizes
}

// A link is a node's way to the store.
type link struct {
	bucket.Bucket
	cut atomic.Bool
	// failEvery so many writes fail, unless it is zero.
	failEvery, puts atomic.Int64
	// beforePut, if set, is called with each object's name.
	beforePut atomic.Pointer[func(string)]
}

var errCut = errors.New("the link is cut")

func (l *link) Put(ctx context.Context, name string, data []byte) error {
	if hook := l.beforePut.Load(); hook != nil {
		(*hook)(name)
	}
	if every := l.failEvery.Load(); l.cut.Load() || every != 0 && l.puts.Add(1)%every == 0 {
		return errCut
	}
	return l.Bucket.Put(ctx, name, data)
}

func (l *link) List(ctx context.Context, prefix string, visit func(string) error) error {
	if l.cut.Load() {
		return errCut
	}
	return l.Bucket.List(ctx, prefix, visit)
}

func (f *fixture) eventually(what string, ok func() bool) {
	f.Helper()
	for deadline := time.Now().Add(30 * time.Second); !ok(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.Fatalf("still waiting until %s: %v", what, f.execute(&volumepb.Order{Assignment: &volumepb.Assignment{}}))
		}
	}
}

func (f *fixture) assign(assignment *volumepb.Assignment) *volumepb.Report {
	assignment.Ticket = f.execute(&volumepb.Order{Assignment: &volumepb.Assignment{}}).Ticket
	return f.execute(&volumepb.Order{Assignment: assignment})
}

func (f *fixture) confirm(record *volumepb.Volume) {
	f.assign(&volumepb.Assignment{Homes: []*volumepb.Volume{record}})
}

// await repeats an assignment until the volume is in a state.
func (f *fixture) await(state volumepb.Status_State, assignment *volumepb.Assignment) (found *volumepb.Status) {
	f.Helper()
	f.eventually(state.String(), func() bool {
		for _, h := range f.assign(assignment).Statuses {
			if h.VolumeId == f.id && h.State == state {
				found = h
			}
		}
		return found != nil
	})
	return found
}

func (f *fixture) awaitCopy() {
	f.Helper()
	f.eventually("the store has every change", func() bool {
		h := f.home.volume(f.id).status(f.id)
		return h.BehindMs == 0 && h.CopyUnixNs != 0
	})
}

// arrive makes this node the volume's home, under the next epoch.
func (f *fixture) arrive(record *volumepb.Volume, handedOver bool) *volumepb.Origin {
	f.Helper()
	record.Epoch++
	arriving := proto.CloneOf(record)
	arriving.Arriving, arriving.HandedOver = true, handedOver
	return f.await(volumepb.Status_STATE_SERVING, &volumepb.Assignment{Homes: []*volumepb.Volume{arriving}}).Origin
}

func (f *fixture) handOver(record *volumepb.Volume) {
	f.Helper()
	leaving := &volumepb.Assignment{Homes: []*volumepb.Volume{record}, Leaving: []string{f.id}}
	f.await(volumepb.Status_STATE_HANDED_OVER, leaving)
}

// restored returns the store's copy as a volume of its own, and leaves the store as it is.
func (f *fixture) restored() *fixture {
	f.Helper()
	return f.restoredBy(&fetcher{dir: f.TempDir(), store: f.home.target.store})
}

func (f *fixture) restoredBy(fetcher *fetcher) *fixture {
	f.Helper()
	m, err := fetcher.store.Volumes().Latest(f.Context(), f.home.volume(f.id).header.identity())
	check(f.T, err)
	check(f.T, fetcher.fetch(f.Context(), m))
	dir := f.TempDir()
	check(f.T, os.Symlink(fetcher.dir, filepath.Join(dir, f.id)))
	check(f.T, writeHeader(fetcher.dir, &volumepb.Header{LimitBytes: m.Copy.Volume.LimitBytes}))
	return &fixture{T: f.T, home: openTestHome(f.T, dir, nil, quick), id: f.id}
}

// crash stops the node without a last copy.
func (f *fixture) crash() {
	f.home.cancel()
	<-f.home.volume(f.id).done
}

func (f *fixture) write(file uint64, offset int64, data []byte) {
	f.Helper()
	for len(data) > 0 {
		n := min(len(data), volumepb.MaxData)
		f.want(0, writing(file, &volumepb.Write{Offset: offset, Data: data[:n]}))
		data = data[n:]
		offset += int64(n)
	}
}

// contents describes all that a user can see of the volume.
func (f *fixture) contents() string {
	f.Helper()
	var out strings.Builder
	check(f.T, f.home.volume(f.id).visit("/", root, maxDepth, func(e api.VolumeEntry) error {
		fmt.Fprintf(&out, "%s %s %o %d %d %s", e.Path, e.Type, e.Mode, e.Size, e.Mtime.UnixNano(), e.Target)
		if e.Type == "file" && e.Size > 0 {
			fmt.Fprintf(&out, " %.4x", sha256.Sum256(f.http("GET", "file?path="+e.Path, "").Body.Bytes()))
		}
		out.WriteString("\n")
		return nil
	}))
	return out.String()
}

func noise(seed byte, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// A testMount keeps the history ID and the stamp, as a mounter does.
type testMount struct {
	f                                   *fixture
	sandbox                             string
	session, sequence, historyID, stamp uint64
}

func (f *fixture) mount(sandbox string) *testMount {
	return &testMount{f: f, sandbox: sandbox, session: rand.Uint64()}
}

func (m *testMount) send(req *request) *volumepb.Reply {
	m.sequence++
	req.SandboxId = m.sandbox
	req.Session, req.Sequence = m.session, m.sequence
	req.HistoryId, req.Stamp = m.historyID, m.stamp
	reply := m.f.home.Do(m.f.id, req)
	m.historyID, m.stamp = reply.HistoryId, reply.Stamp
	return reply
}

func (m *testMount) setLocks(locks ...*volumepb.Lock) *volumepb.Reply {
	return m.send(&request{Kind: &volumepb.Request_SetLocks{SetLocks: &volumepb.Locks{Locks: locks}}})
}

func (m *testMount) lock(file uint64) *volumepb.Reply {
	return m.setLocks(&volumepb.Lock{Inode: file, Last: 100, Exclusive: true})
}

func (m *testMount) append(file uint64, text string) *volumepb.Reply {
	return m.send(writing(file, &volumepb.Write{Data: []byte(text), Append: true}))
}
