package volume

import (
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/volumepb"
)

const root = volumepb.Root

type request = volumepb.Request

// A fixture is one volume, and one sandbox's session with it.
type fixture struct {
	*testing.T
	home     *Home
	id       string
	sequence uint64
}

var quiet = slog.New(slog.DiscardHandler)

var quick = timing{
	copyAfter: 5 * time.Millisecond, settleAfter: time.Hour, retry: 10 * time.Millisecond, keepDraft: time.Second,
	lease: 3 * time.Second, lockLease: time.Hour,
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openTestHome(t *testing.T, dir string, copies *store.Store, timing timing) *Home {
	home, err := openHome(dir, copies, quiet, timing)
	check(t, err)
	t.Cleanup(home.Close)
	return home
}

func (f *fixture) execute(order *volumepb.Order) *volumepb.Report {
	f.Helper()
	report, err := f.home.Execute(f.Context(), order)
	check(f.T, err)
	return report
}

// newFixture makes a volume that has not been assigned yet, and so needs no store.
func newFixture(t *testing.T, limit int64) *fixture {
	f := &fixture{T: t, home: openTestHome(t, t.TempDir(), nil, quick), id: ids.NewSandbox("sjc")}
	f.execute(&volumepb.Order{VolumeId: f.id, LimitBytes: limit})
	return f
}

func (f *fixture) restart() { f.restartWith(func(*timing) {}) }

// restartWith changes the timing while no home is reading it.
func (f *fixture) restartWith(change func(*timing)) {
	f.home.Close()
	timing := f.home.timing
	change(&timing)
	f.home = openTestHome(f.T, f.home.dir, f.home.target.store, timing)
}

// want numbers a request that is new.
func (f *fixture) want(errno syscall.Errno, req *request) *volumepb.Reply {
	f.Helper()
	if req.Sequence == 0 {
		f.sequence++
		req.SandboxId, req.Sequence = "sandbox", f.sequence
	}
	reply := f.home.Do(f.id, req)
	if got := syscall.Errno(reply.Errno); got != errno {
		f.Fatalf("%.200v: got errno %d (%[2]v), want %d (%[3]v)", req.String(), got, errno)
	}
	return reply
}

func (f *fixture) equal(got, want any) {
	f.Helper()
	if got != want {
		f.Fatalf("got %v, want %v", got, want)
	}
}

func (f *fixture) make(dir uint64, name string, kind uint32) uint64 {
	f.Helper()
	return f.want(0, making(dir, name, kind)).Attributes.Number
}

func (f *fixture) used() int64 {
	return f.want(0, &request{Kind: &volumepb.Request_Usage{Usage: &volumepb.Nothing{}}}).UsedBytes
}

func (f *fixture) read(file uint64) string {
	f.Helper()
	return string(f.want(0, &request{Inode: file, Kind: &volumepb.Request_Read{Read: &volumepb.Read{Length: 100}}}).Data)
}

// linkMany gives a file many more names, without a sync for each.
func (f *fixture) linkMany(dir, file uint64, count int) {
	v := f.home.volume(f.id)
	check(f.T, v.writing(func() error {
		return v.files.update(func(t *tree) error {
			n, err := t.load(file)
			for i := range count {
				t.attach(dir, fmt.Appendf(nil, "%06d", i), n)
			}
			return err
		})
	}))
}

func (f *fixture) http(method, route, body string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	f.home.ServeContent(w, httptest.NewRequest(method, "/volumecontent/id/"+route, strings.NewReader(body)), f.id)
	return w
}

func making(dir uint64, name string, kind uint32) *request {
	return &request{Inode: dir, Name: []byte(name), Kind: &volumepb.Request_Make{Make: &volumepb.Make{Mode: kind | 0o755}}}
}

func writing(file uint64, w *volumepb.Write) *request {
	return &request{Inode: file, Kind: &volumepb.Request_Write{Write: w}}
}

func renaming(dir uint64, name string, toDir uint64, toName string) *request {
	to := &volumepb.Rename{Directory: toDir, Name: []byte(toName)}
	return &request{Inode: dir, Name: []byte(name), Kind: &volumepb.Request_Rename{Rename: to}}
}

func TestAChangeIsMadeOnceAcrossARestart(t *testing.T) {
	f := newFixture(t, 1<<20)
	create := making(root, "log", syscall.S_IFREG)
	file := f.want(0, create).Attributes.Number
	f.equal(f.want(0, create).Attributes.Number, file)
	first := writing(file, &volumepb.Write{Data: []byte("a"), Append: true})
	second := writing(file, &volumepb.Write{Data: []byte("b"), Append: true})
	f.want(0, first)
	f.want(0, second)
	f.restart()
	f.want(0, second)
	f.want(syscall.ESTALE, first)
	f.equal(f.read(file), "ab")

	second.SandboxId = "its fork"
	f.want(0, second)
	f.equal(f.read(file), "abb")
}

func TestWhatNoKernelWouldAskIsRefused(t *testing.T) {
	f := newFixture(t, 1<<20)
	outer := f.make(root, "outer", syscall.S_IFDIR)
	inner, file := f.make(outer, "inner", syscall.S_IFDIR), f.make(root, "file", syscall.S_IFREG)
	before := f.used()
	for _, name := range []string{"", ".", "..", "../header", "a\x00"} {
		f.want(syscall.EINVAL, making(root, name, syscall.S_IFREG))
		f.want(syscall.EINVAL, renaming(root, "file", root, name))
	}
	for errno, requests := range map[syscall.Errno][]*request{
		syscall.ENAMETOOLONG: {making(root, strings.Repeat("x", 256), syscall.S_IFREG)},
		syscall.EPERM: {
			making(root, "disk", syscall.S_IFBLK),
			{Inode: inner, Name: []byte("loop"), Kind: &volumepb.Request_Link{Link: outer}},
		},
		syscall.ENOTDIR:   {making(file, "x", syscall.S_IFREG), renaming(root, "outer", root, "file")},
		syscall.EISDIR:    {writing(outer, &volumepb.Write{Data: []byte("x")}), renaming(root, "file", root, "outer")},
		syscall.ENOTEMPTY: {renaming(outer, "inner", root, "outer")},
		syscall.ESTALE:    {writing(99, &volumepb.Write{})},
		syscall.ENOSYS:    {{Inode: root}},
		syscall.EINVAL: {
			renaming(root, "outer", inner, "loop"),
			making(root, "link", syscall.S_IFLNK),
			writing(file, &volumepb.Write{Offset: -1}),
			{Inode: file, Kind: &volumepb.Request_Read{Read: &volumepb.Read{Length: math.MaxUint32}}},
		},
		syscall.ENOSPC: {
			writing(file, &volumepb.Write{Offset: math.MaxInt64, Data: []byte("x")}),
			writing(file, &volumepb.Write{Offset: 1<<20 - 1, Data: []byte("x")}),
			{Inode: file, Kind: &volumepb.Request_Change{Change: &volumepb.Change{Size: new(int64(1 << 40))}}},
		},
	} {
		for _, req := range requests {
			f.want(errno, req)
		}
	}
	f.equal(f.used(), before)
	f.equal(f.home.Do("../"+f.id, making(root, "x", syscall.S_IFREG)).Errno, uint32(syscall.ENODEV))
}

func TestARemovedTreeFreesAllButWhatIsLinkedOrOpen(t *testing.T) {
	f := newFixture(t, 1<<30)
	dir := f.make(f.make(root, "top", syscall.S_IFDIR), "dir", syscall.S_IFDIR)
	linked, opened := f.make(root, "linked", syscall.S_IFREG), f.make(root, "opened", syscall.S_IFREG)
	for _, file := range []uint64{linked, opened, f.make(dir, "file", syscall.S_IFREG)} {
		f.want(0, writing(file, &volumepb.Write{Data: []byte("data")}))
	}
	f.linkMany(dir, linked, sweepBatch+1) // more than one sweep takes
	f.equal(strings.Count(f.http("GET", "dir?path=top&depth=2", "").Body.String(), `"name"`), sweepBatch+3)
	remove := &volumepb.Request_Remove{Remove: &volumepb.Remove{}}
	f.want(0, &request{Inode: root, Name: []byte("opened"), Open: []uint64{opened}, Kind: remove})
	f.equal(f.http("DELETE", "path?path=top", "").Code, http.StatusNoContent)

	f.restart()
	f.equal(f.used(), int64(4*block))
	f.equal(f.read(linked)+f.read(opened), "datadata")
	f.want(0, &request{Kind: &volumepb.Request_Release{Release: &volumepb.Nothing{}}})
	f.equal(f.used(), int64(2*block))
	stat := &request{Inode: linked, Kind: &volumepb.Request_Stat{Stat: &volumepb.Nothing{}}}
	f.equal(f.want(0, stat).Attributes.Links, uint32(1))
	files, _ := os.ReadDir(filepath.Join(f.home.dir, f.id, dataDir))
	f.equal(len(files), 1)
}

func TestAnothersChangeWaitsOutALease(t *testing.T) {
	f := newFixture(t, 1<<20)
	lookup := func() *request {
		return &request{Inode: root, Name: []byte("new"), Kind: &volumepb.Request_Stat{Stat: &volumepb.Nothing{}}}
	}
	ends := time.Now().Add(volumepb.Lease)
	f.equal(f.want(syscall.ENOENT, lookup()).Leased, true)
	f.equal(f.http("POST", "dir?path=new", "").Code, http.StatusCreated)
	f.equal(time.Now().After(ends), true)
}

func TestContentRefusals(t *testing.T) {
	f := newFixture(t, 1<<20)
	f.equal(f.http("PUT", "file?path=d/f&force=true", "text").Code, http.StatusCreated)
	for name, target := range map[string]string{"loop": "loop", "up": "d/../d"} {
		link := making(root, name, syscall.S_IFLNK)
		link.GetMake().Target = []byte(target)
		f.want(0, link)
	}
	f.equal(f.http("GET", "file?path=up/f", "").Body.String(), "text")
	for call, status := range map[string]int{
		"GET file": 400, "GET file?path=../header": 400, "GET file?path=loop": 400, "GET dir?path=/&depth=0": 400,
		"PUT file?path=x&mode=65536": 400, "PUT file?path=x&uid=-1": 400, "PUT file?path=x&force=maybe": 400,
		"PATCH path?path=d": 400, "DELETE path?path=/": 400,
		"GET file?path=d": 404, "GET dir?path=d/f": 404, "GET path?path=d/f/x": 404, "POST dir?path=a/b": 404,
		"PUT file?path=d": 409, "PUT file?path=d/f/x&force=true": 409,
		"POST dir?path=d": 409, "POST dir?path=d/f&force=true": 409,
	} {
		method, route, _ := strings.Cut(call, " ")
		f.equal(fmt.Sprint(call, " ", f.http(method, route, "").Code), fmt.Sprint(call, " ", status))
	}
}

func TestALaterFormatIsRefused(t *testing.T) {
	f := newFixture(t, 1<<20)
	f.equal(stored.Write(filepath.Join(f.home.dir, f.id, headerFile), &volumepb.Header{Format: volumepb.Format + 1}), nil)
	f.restart()
	f.want(syscall.EIO, making(root, "x", syscall.S_IFREG))
}
