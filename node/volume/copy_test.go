package volume

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/node/store/bucket/s3test"
	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/tools/test/need"
)

// scribble makes random changes of every kind. Some are refused, which is as good.
func (f *fixture) scribble(random *rand.Rand, count int) {
	m := f.mount("scribbler")
	name := func() []byte { return fmt.Append(nil, "f", random.IntN(6)) }
	offset := func() int64 { return random.Int64N(5)*copyBlock + random.Int64N(2)*random.Int64N(copyBlock) }
	for range count {
		create := making(root, string(name()), syscall.S_IFREG)
		create.GetMake().OrOpen = true
		file := m.send(create).Attributes.GetNumber()
		change := func(c *volumepb.Change) *request {
			return &request{Inode: file, Kind: &volumepb.Request_Change{Change: c}}
		}
		size := 1 + random.IntN(volumepb.MaxData)
		requests := []*request{
			writing(file, &volumepb.Write{Offset: offset(), Data: noise(byte(random.Int()), size)}),
			writing(file, &volumepb.Write{Offset: offset(), Data: noise(byte(random.Int()), 1+size%100)}),
			writing(file, &volumepb.Write{Offset: offset(), Data: make([]byte, size)}),
			change(&volumepb.Change{Size: new(offset())}),
			change(&volumepb.Change{Mode: new(random.Uint32N(0o777)), MtimeNs: new(random.Int64N(1e18))}),
			renaming(root, string(name()), root, string(name())),
			{Inode: root, Name: name(), Kind: &volumepb.Request_Link{Link: file}},
			{Inode: root, Name: name(), Kind: &volumepb.Request_Remove{Remove: &volumepb.Remove{}}},
			{Kind: &volumepb.Request_Usage{Usage: &volumepb.Nothing{}}}, // which frees deleted files
		}
		m.send(requests[random.IntN(len(requests))])
	}
}

func (f *fixture) collect() {
	f.Helper()
	_, err := f.home.target.store.Collect(f.Context())
	check(f.T, err)
}

func TestACopyFollowsEveryChangeThroughFaults(t *testing.T) {
	t.Parallel()
	r := newRegion(t)
	l := &link{}
	timing := quick
	timing.lease = time.Hour
	f, record := r.newVolume(l, timing)
	random := rand.New(rand.NewPCG(1, 2))
	ahead := &fetcher{dir: t.TempDir(), store: r.join()}
	for round := range 12 {
		switch round % 4 {
		case 1:
			l.failEvery.Store(7)
		case 2:
			l.cut.Store(true)
		}
		f.scribble(random, 25)
		if round%3 == 2 {
			f.crash()
			f.restart()
			f.confirm(record)
		}
		l.failEvery.Store(0)
		l.cut.Store(false)
		f.collect()
		f.scribble(random, 1)
		f.awaitCopy()
		f.collect()
		for _, restored := range []*fixture{f.restored(), f.restoredBy(ahead)} {
			f.equal(restored.contents(), f.contents())
			restored.home.Close()
		}
	}
}

// The writer keeps an invariant across two files, as a database and its journal do.
func TestEachCopyIsOnePointInTime(t *testing.T) {
	t.Parallel()
	r := newRegion(t)
	f, _ := r.newVolume(&link{}, quick)
	first, second := f.make(root, "first", syscall.S_IFREG), f.make(root, "second", syscall.S_IFREG)
	const blocks = 6
	stop := make(chan struct{})
	var writer sync.WaitGroup
	defer writer.Wait()
	defer close(stop)
	step := func(m *testMount, n uint64) {
		for i := range int64(blocks) {
			file := []uint64{first, second}[i%2]
			m.send(writing(file, &volumepb.Write{Offset: i / 2 * copyBlock, Data: binary.BigEndian.AppendUint64(nil, n)}))
		}
	}
	m := f.mount("writer")
	step(m, 1)
	f.awaitCopy()
	writer.Go(func() {
		for n := uint64(2); n < 1e6; n++ {
			select {
			case <-stop:
				return
			case <-time.After(100 * time.Microsecond):
				step(m, n)
			}
		}
	})
	seen := map[uint64]bool{}
	f.eventually("many copies have been read", func() bool {
		restored := f.restored()
		defer restored.home.Close()
		var numbers []uint64
		for i := range blocks {
			data := restored.http("GET", "file?path="+[]string{"first", "second"}[i%2], "").Body.Bytes()
			numbers = append(numbers, binary.BigEndian.Uint64(data[i/2*copyBlock:]))
			if i > 0 && (numbers[i] > numbers[i-1] || numbers[i]+1 < numbers[0]) {
				t.Fatalf("the volume never had %v", numbers)
			}
		}
		seen[numbers[0]] = true
		return len(seen) == 10
	})
}

func total(sizes map[string]int64) (sum int64) {
	for _, size := range sizes {
		sum += size
	}
	return sum
}

func TestALargeVolumeCostsWhatChangesAndIsFreedWhenErased(t *testing.T) {
	t.Parallel()
	r := newRegion(t)
	l := &link{}
	timing := quick
	timing.lease = time.Hour
	f, record := r.newVolume(l, timing)
	// More than one batch of blocks and of records, which only a scan finds.
	l.cut.Store(true)
	big, sparse := f.make(root, "big", syscall.S_IFREG), f.make(root, "sparse", syscall.S_IFREG)
	f.write(big, 0, noise(1, 4<<20))
	for i := range int64(maxBatchBlocks + 10) {
		f.write(sparse, 3*i*copyBlock, []byte("the same in each block"))
	}
	f.linkMany(f.make(root, "many", syscall.S_IFDIR), f.make(root, "empty", syscall.S_IFREG), maxBatchRecords+10)
	f.crash()
	l.cut.Store(false)
	f.restart()
	f.awaitCopy()
	f.collect()
	before := total(r.objects("volumes"))

	f.write(big, 1<<20, []byte("a small change"))
	f.awaitCopy()
	if added := total(r.objects("volumes")) - before; added < copyBlock || added > 2*copyBlock {
		t.Errorf("a small change added %d bytes to the store's %d", added, before)
	}
	f.collect()
	if kept := total(r.objects("volumes")) - before; kept > copyBlock/8 {
		t.Errorf("the store has %d more bytes after collecting", kept)
	}
	f.equal(f.restored().contents() == f.contents(), true)
	for path := range r.objects("") {
		if data, _ := os.ReadFile(path); bytes.Contains(data, []byte("the same in each block")) {
			t.Errorf("%s is not encrypted", path)
		}
	}

	f.execute(&volumepb.Order{VolumeId: f.id, Erase: true})
	f.collect()
	f.equal(total(r.objects("volumes")) > 4<<20, true) // only an order about the store erases it there
	f.execute(&volumepb.Order{VolumeId: f.id, EraseCopyOfTenant: record.Tenant})
	f.collect()
	f.equal(len(r.objects("volumes")), 0)
	f.want(syscall.ENODEV, making(root, "late", syscall.S_IFREG))
}

func TestCollectingSparesACopyUnderWay(t *testing.T) {
	t.Parallel()
	r := newRegion(t)
	l := &link{}
	f, _ := r.newVolume(l, quick)
	file, collector := f.make(root, "file", syscall.S_IFREG), r.join()
	l.beforePut.Store(new(func(name string) {
		if strings.Contains(name, "manifests/") {
			_, _ = collector.Collect(t.Context())
		}
	}))
	// The third finds the first's chunks, which are garbage by then.
	for _, seed := range []byte{1, 2, 1} {
		f.write(file, 0, noise(seed, 2*copyBlock))
		f.awaitCopy()
		f.equal(f.restored().contents(), f.contents())
	}
	f.collect()
	f.equal(f.restored().contents(), f.contents())
}

func TestADraftOfAKilledAgentDoesNotKeepGarbage(t *testing.T) {
	t.Parallel()
	r := newRegion(t)
	f, record := r.newVolume(&link{}, quick)
	f.crash()
	_, err := r.join().Volumes().Begin(t.Context(), record)
	check(t, err)
	f.restart()
	f.eventually("no draft is open", func() bool {
		markers, _ := filepath.Glob(filepath.Join(r.dir, "volumes", "uploads", "*", "*"))
		return len(markers) == 0
	})
}

func TestAFullStoreKeepsItsReserveAndCanFreeItsGarbage(t *testing.T) {
	need.Root(t)
	t.Parallel()
	dir := t.TempDir()
	check(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=16m"))
	t.Cleanup(func() { check(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	r := regionAt(t, dir)
	first, record := r.newVolume(&link{}, quick)
	first.write(first.make(root, "file", syscall.S_IFREG), 0, noise(1, 8<<20))
	first.awaitCopy()
	second, _ := r.newVolume(&link{}, quick)
	second.write(second.make(root, "file", syscall.S_IFREG), 0, noise(2, 6<<20))
	second.eventually("the store is full", func() bool {
		return strings.Contains(second.home.volume(second.id).status(second.id).Problem, "disk is full")
	})
	disk, err := diskspace.Measure(dir)
	check(t, err)
	second.equal(disk.Free > disk.SaveFloor(), true)

	first.execute(&volumepb.Order{VolumeId: first.id, Erase: true})
	first.execute(&volumepb.Order{VolumeId: first.id, EraseCopyOfTenant: record.Tenant})
	second.eventually("the copy catches up", func() bool {
		second.collect()
		return second.home.volume(second.id).status(second.id).BehindMs == 0
	})
	second.equal(second.restored().contents(), second.contents())
}

func TestAVolumeMovesThroughS3(t *testing.T) {
	r := regionAt(t, s3test.Start(t).URL("volumes"))
	timing := quick
	timing.lease = time.Hour
	old, record := r.newVolume(&link{}, timing)
	for seed := range uint64(2) {
		old.scribble(rand.New(rand.NewPCG(seed, 2)), 15)
		old.awaitCopy()
		old.collect()
	}
	want := old.contents()
	old.handOver(record)
	next := r.node(old.id)
	next.arrive(record, true)
	next.collect()
	next.equal(next.contents(), want)
	next.equal(next.restored().contents(), want)
}

func TestWritersWaitForASlowStoreAndNotForOneThatFails(t *testing.T) {
	t.Parallel()
	r := newRegion(t)
	l := &link{}
	timing := quick
	timing.lease = time.Hour
	f, _ := r.newVolume(l, timing)
	file, v := f.make(root, "file", syscall.S_IFREG), f.home.volume(f.id)
	f.awaitCopy()
	slow := make(chan struct{})
	l.beforePut.Store(new(func(string) { <-slow }))
	var writer sync.WaitGroup
	writer.Go(func() {
		m := f.mount("writer")
		for i := range int64(2 * window) {
			m.send(writing(file, &volumepb.Write{Offset: i * copyBlock, Data: []byte("x")}))
		}
	})
	var unsaved int
	f.eventually("the writer waits", func() bool {
		v.mu.Lock()
		defer v.mu.Unlock()
		unsaved = v.backlog.pending.blocks
		return !v.backlog.stalledAt.IsZero()
	})
	l.cut.Store(true)
	close(slow)
	writer.Wait()
	f.equal(unsaved, window)
	h := v.status(f.id)
	f.equal(h.BehindMs > 0 && strings.Contains(h.Problem, errCut.Error()), true)
}

func TestAHomeMendsACopyThatIsDamagedOrGone(t *testing.T) {
	t.Parallel()
	r := newRegion(t)
	f, record := r.newVolume(&link{}, quick)
	file := f.make(root, "file", syscall.S_IFREG)
	f.write(file, 0, noise(1, 3*copyBlock))
	for _, part := range []string{"volumes/chunks", "volumes"} {
		f.awaitCopy()
		f.home.Close()
		check(t, os.RemoveAll(filepath.Join(r.dir, part)))
		f.restart()
		f.write(file, 0, []byte(part))
		f.eventually("it is copied again", func() bool {
			f.confirm(record)
			return f.home.volume(f.id).status(f.id).BehindMs == 0
		})
		f.equal(f.restored().contents(), f.contents())
	}
}

func TestACopyOfTheStoreBringsAVolumeBack(t *testing.T) {
	t.Parallel()
	r, backup := newRegion(t), &region{T: t, dir: t.TempDir()}
	f, record := r.newVolume(&link{}, quick)
	file := f.make(root, "file", syscall.S_IFREG)
	f.write(file, 0, noise(1, 8*copyBlock))
	for _, maxChunks := range []int64{9, 2} {
		f.write(file, 0, fmt.Append(nil, maxChunks))
		f.awaitCopy()
		copied, err := r.join().Copy(t.Context(), backup.join(), store.CopyOptions{})
		check(t, err)
		f.equal(fmt.Sprint(copied.Volumes, copied.Chunks, len(copied.Damaged)), fmt.Sprint(1, maxChunks, 0))
	}
	next := backup.node(f.id)
	f.equal(next.arrive(record, true).MayLackWrites, true)
	f.equal(next.contents(), f.contents())
}
