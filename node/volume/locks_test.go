package volume

import (
	"slices"
	"syscall"
	"testing"

	"skerry.dev/skerry/proto/volumepb"
)

func TestLocksOfMountsConflictAcrossARestart(t *testing.T) {
	f := newFixture(t, 1<<20)
	type lock = volumepb.Lock
	holder := f.mount("holder")
	holder.setLocks(&lock{Inode: 2, First: 10, Last: 19, Exclusive: true}, &lock{Inode: 2, First: 30, Last: 39})
	f.restart()
	for wanted, conflicts := range map[*lock]bool{
		{Inode: 2, First: 19, Last: 20}:                  true,
		{Inode: 2, First: 20, Last: 39}:                  false,
		{Inode: 2, First: 20, Last: 30, Exclusive: true}: true,
		{Inode: 2, Last: 9, Exclusive: true}:             false,
		{Inode: 2, Last: 99, Flock: true}:                false,
		{Inode: 3, Last: 99, Exclusive: true}:            false,
	} {
		other := f.mount("other")
		f.equal(other.send(&request{Kind: &volumepb.Request_TestLock{TestLock: wanted}}).Conflict != nil, conflicts)
		f.equal(other.setLocks(wanted).Conflict != nil, conflicts)
		f.equal(other.stamp == 0, conflicts)
	}
	f.equal(holder.setLocks().LocksLost, false)
	f.equal(f.mount("other").lock(2).Conflict == nil, true)

	tooMany := slices.Repeat([]*lock{{Inode: 9}}, volumepb.MaxLocks+1)
	f.equal(holder.setLocks(tooMany...).Errno, uint32(syscall.ENOLCK))
}

func TestOnlyTheHolderItselfCanWriteUnderItsLock(t *testing.T) {
	for name, impostor := range map[string]func(f *fixture, m *testMount, file uint64) *testMount{
		"a fork": func(_ *fixture, m *testMount, _ uint64) *testMount {
			child := *m
			child.sandbox = "child"
			return &child
		},
		"a rollback to before its last write": func(_ *fixture, m *testMount, file uint64) *testMount {
			earlier := *m
			m.append(file, "")
			earlier.session++
			return &earlier
		},
		"one that was silent while another took the lock": func(f *fixture, m *testMount, file uint64) *testMount {
			f.restartWith(func(t *timing) { t.lockLease = 0 })
			other := f.mount("other")
			f.equal(other.lock(file).Conflict == nil, true)
			other.setLocks()
			return m
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 1<<20)
			file, m := f.make(root, "file", syscall.S_IFREG), f.mount("holder")
			m.lock(file)
			m.session++ // as after a pause
			f.equal(m.append(file, "mine").Errno, uint32(0))
			f.equal(impostor(f, m, file).append(file, ", not mine").LocksLost, true)
			f.equal(f.read(file), "mine")
		})
	}
}

func TestASandboxThatEndsFreesItsLocks(t *testing.T) {
	f := newFixture(t, 1<<20)
	f.mount("holder").lock(root)
	f.home.Do(f.id, &request{SandboxId: "holder", Kind: &volumepb.Request_Release{Release: &volumepb.Nothing{}}})
	f.equal(f.mount("other").lock(root).Conflict == nil, true)
}
