package volume

import (
	"net/http"
	"os"
	"syscall"
	"testing"
	"time"

	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/volumepb"
)

func (f *fixture) awaitLeftover(assignment *volumepb.Assignment) (left *volumepb.Leftover) {
	f.Helper()
	f.eventually("the volume is set aside", func() bool {
		report := f.assign(assignment)
		if len(report.Leftovers) == 1 && len(report.Statuses) == 0 {
			left = report.Leftovers[0]
		}
		return left != nil
	})
	return left
}

func TestAHandOverKeepsWritesLocksAndReceipts(t *testing.T) {
	t.Parallel()
	r := newRegion(t)
	old, record := r.newVolume(&link{}, quick)
	next := r.node(old.id)
	file := old.make(root, "file", syscall.S_IFREG)
	next.await(volumepb.Status_STATE_FETCHED, &volumepb.Assignment{Incoming: []*volumepb.Volume{record}})

	m := old.mount("holder")
	m.lock(file)
	last := writing(file, &volumepb.Write{Data: []byte("once"), Append: true})
	m.send(last)
	old.handOver(record)
	old.restart() // which must not serve it again, although the store has no claim yet
	old.want(syscall.EAGAIN, making(root, "late", syscall.S_IFREG))
	old.equal(old.http("GET", "path?path=/", "").Code, http.StatusMisdirectedRequest)

	origin := next.arrive(record, true)
	next.equal(origin.MayLackWrites, false)
	m.f = next
	next.want(0, last) // as if its reply had been lost
	next.equal(m.append(file, " more").Errno, uint32(0))
	next.equal(next.read(file), "once more")
	next.equal(next.mount("another").lock(file).Conflict != nil, true)

	route := &volumepb.Mount{VolumeId: old.id, Node: "next", Epoch: record.Epoch}
	left := old.awaitLeftover(&volumepb.Assignment{Routes: []*volumepb.Mount{route}})
	old.equal(left.CopyUnixNs, origin.CopyUnixNs)
	old.assign(&volumepb.Assignment{Discard: []*volumepb.Leftover{left}})
	old.eventually("its files are erased", func() bool {
		files, _ := os.ReadDir(old.home.dir)
		return len(files) == 0
	})
}

func TestAHandOverCanBeCalledOffButNotByALateAssignment(t *testing.T) {
	t.Parallel()
	f, record := newRegion(t).newVolume(&link{}, quick)
	late := &volumepb.Assignment{Ticket: f.assign(&volumepb.Assignment{}).Ticket, Homes: []*volumepb.Volume{record}}
	f.handOver(record)
	f.equal(f.execute(&volumepb.Order{Assignment: late}).Followed, false)
	f.want(syscall.EAGAIN, making(root, "file", syscall.S_IFREG))
	f.confirm(record)
	f.make(root, "file", syscall.S_IFREG)
}

func TestAHomeThatIsCutOffStopsAndKeepsItsWrites(t *testing.T) {
	t.Parallel()
	r := newRegion(t)
	l := &link{}
	old, record := r.newVolume(l, quick)
	file, m := old.make(root, "file", syscall.S_IFREG), old.mount("writer")
	m.lock(file)
	m.append(file, "copied")
	old.awaitCopy()
	old.confirm(record)
	l.cut.Store(true)
	old.equal(m.append(file, ", not copied").Errno, uint32(0))
	uncopied := old.make(root, "uncopied", syscall.S_IFREG)

	next := r.node(old.id)
	next.equal(next.arrive(record, false).MayLackWrites, true)
	old.want(syscall.EAGAIN, making(root, "late", syscall.S_IFREG))

	// The mount is told before it can write under a lock that is gone.
	m.f = next
	historyID := m.historyID
	reply := m.append(file, ", under the lock")
	next.equal(reply.LocksLost && reply.HistoryId != historyID, true)
	next.equal(next.make(root, "new", syscall.S_IFREG) != uncopied, true)
	next.awaitCopy()

	l.cut.Store(false)
	left := old.awaitLeftover(&volumepb.Assignment{}) // the store tells it, with no leader
	old.equal(left.CopyUnixNs, int64(0))
	next.collect()
	next.equal(next.restored().read(file), "copied")

	recovered := &volumepb.Volume{
		Id: ids.NewSandbox("sjc"), Tenant: "acme", Name: "recovered", LimitBytes: 1 << 30, RecoveredFrom: left,
	}
	old.id = recovered.Id
	old.confirm(recovered)
	old.equal(old.read(file), "copied, not copied")
	old.awaitCopy()
	old.equal(old.restored().contents(), old.contents())
}

func TestEitherTheLeaderOrTheStoreKeepsAVolumeServed(t *testing.T) {
	t.Parallel()
	l := &link{}
	timing := quick
	timing.lease = 2 * time.Second
	f, record := newRegion(t).newVolume(l, timing)
	time.Sleep(timing.lease)
	f.make(root, "without a leader", syscall.S_IFREG)
	l.cut.Store(true)
	time.Sleep(timing.lease)
	f.want(syscall.EAGAIN, making(root, "with neither", syscall.S_IFREG))
	f.confirm(record)
	f.make(root, "without a store", syscall.S_IFREG)
}

func TestOnlyASettledCopyIsSaidToLackNothing(t *testing.T) {
	t.Parallel()
	idle := quick
	idle.settleAfter = 50 * time.Millisecond
	for name, c := range map[string]struct {
		timing    timing
		end       func(*fixture)
		mayBeLost bool
	}{
		"an orderly stop": {quick, func(f *fixture) { f.home.Close() }, false},
		"a crash":         {quick, func(f *fixture) { f.awaitCopy(); f.crash() }, true},
		"a crash when idle": {idle, func(f *fixture) {
			f.eventually("its copy is settled", f.isSettled)
			f.crash()
		}, false},
		"a crash just after the first write since a restart": {quick, func(f *fixture) {
			f.restartWith(func(t *timing) { t.copyAfter = time.Hour })
			f.make(root, "later", syscall.S_IFREG)
			f.crash()
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRegion(t)
			record := &volumepb.Volume{Id: ids.NewSandbox("sjc"), Tenant: "acme", LimitBytes: 1 << 20}
			f := &fixture{T: t, home: openTestHome(t, t.TempDir(), r.join(), c.timing), id: record.Id}
			f.execute(&volumepb.Order{VolumeId: f.id, LimitBytes: record.LimitBytes})
			f.confirm(record)
			file := f.make(root, "file", syscall.S_IFREG)
			f.write(file, 0, []byte("text"))
			c.end(f)
			next := r.node(f.id)
			next.equal(next.arrive(record, true).MayLackWrites, c.mayBeLost)
			next.equal(next.read(file), "text")
		})
	}
}

func (f *fixture) isSettled() bool {
	v := f.home.volume(f.id)
	m, err := f.home.target.store.Volumes().Latest(f.Context(), v.header.identity())
	return err == nil && m.Copy.Settled && v.backlog.behindSince.Load() == 0
}

func TestAnOldDiskDoesNotOverwriteTheCopy(t *testing.T) {
	t.Parallel()
	r := newRegion(t)
	f, record := r.newVolume(&link{}, quick)
	file := f.make(root, "file", syscall.S_IFREG)
	f.home.Close()
	oldDisk := t.TempDir()
	check(t, os.CopyFS(oldDisk, os.DirFS(f.home.dir)))
	f.restart()
	f.write(file, 0, []byte("newer"))
	f.home.Close()

	f.home = openTestHome(t, oldDisk, r.join(), quick)
	f.awaitLeftover(&volumepb.Assignment{})
	f.arrive(record, true)
	f.equal(f.read(file), "newer")
}

func TestMountsLearnOfAPowerCut(t *testing.T) {
	t.Parallel()
	l := &link{}
	timing := quick
	timing.lease = time.Hour
	f, record := newRegion(t).newVolume(l, timing)
	l.cut.Store(true)
	file, m := f.make(root, "file", syscall.S_IFREG), f.mount("writer")
	m.lock(file)
	f.crash()
	v := f.home.volume(f.id)
	check(t, v.header.edit(func(h *volumepb.Header) { h.ChangedInBoot = "an earlier one" }))
	f.restart()
	f.confirm(record)
	historyID := m.historyID
	reply := m.append(file, "text")
	f.equal(reply.LocksLost && reply.HistoryId != historyID, true)
	f.equal(f.read(file), "")
}
