package mounter

import (
	"math/rand/v2"
	"testing"

	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/tools/test/need"
)

func TestALockSetAgreesWithATableOfBytes(t *testing.T) {
	const size, owners = 12, 2
	var want [owners][size]int // 0 for none, 1 for shared and 2 for exclusive
	var set lockSet
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		first, owner, kind := random.Uint64N(size), random.Uint64N(owners), random.IntN(3)
		last := first + random.Uint64N(size-first)
		l := ownedLock{Lock: &volumepb.Lock{First: first, Last: last, Exclusive: kind == 2}, owner: owner}
		if kind == 0 {
			set = set.without(l)
		} else {
			set = set.with(l)
		}
		for i := l.First; i <= l.Last; i++ {
			want[owner][i] = kind
		}
		var got [owners][size]int
		for _, held := range set {
			for i := held.First; i <= held.Last; i++ {
				got[held.owner][i]++
				if held.Exclusive {
					got[held.owner][i]++
				}
			}
		}
		if got != want {
			t.Fatalf("got %v, want %v", got, want)
		}
	}
}

func TestFlockUnderLinux(t *testing.T) {
	mountTwice(t).run(`exec 3>a/lock 4>b/lock 5>a/lock
		flock 3; flock -n 4 || echo busy; flock -n 5 || echo busy here too
		flock -w 0.1 4 || echo interrupted
		(exec 3>&-; flock 4; cat b/note) & sleep 0.1; echo waited >a/note; flock -u 3; wait
		exec 4>&-; flock -s 3; flock -sn b/lock echo shared; flock -n b/lock true || echo not exclusive`,
		"busy\nbusy here too\ninterrupted\nwaited\nshared\nnot exclusive")
}

func TestAMountThatHasLostALockChangesNothingUntilItLetsGo(t *testing.T) {
	mountTwice(t).run(`exec 3>a/lock; flock 3; echo before >a/file
		[ ! -e a/`+forkName+` ]
		(echo after >>a/file) 2>&1 | grep -o 'Input/output error'; rm a/file 2>/dev/null || cat a/file
		flock -u 3; echo after >>a/file; cat a/file`,
		"Input/output error\nbefore\nbefore\nafter")
}

func TestSQLiteWritersUnderLinux(t *testing.T) {
	need.Program(t, "python3")
	mountTwice(t).run(`touch a/db; cat >count.py <<-END
		import os, sqlite3, sys, time
		db = sqlite3.connect(sys.argv[1] + "/db", timeout=60, isolation_level=None)
		db.execute("create table if not exists t (n integer primary key, filler)")
		open(sys.argv[1] + ".ready", "w").close()
		while not (os.path.exists("a.ready") and os.path.exists("b.ready")):
		    time.sleep(0.01)
		for _ in range(15):
		    db.execute("begin immediate")
		    (n,) = db.execute("select count(*) from t").fetchone()
		    time.sleep(0.05)  # without locks, the other now reads the same count
		    db.execute("insert into t values (?, randomblob(3000))", (n,))
		    db.execute("commit")
		END
		timeout 90 python3 count.py a & timeout 90 python3 count.py b; wait $!
		python3 -c 'import sqlite3; db = sqlite3.connect("b/db")
print(*db.execute("pragma integrity_check").fetchone(), *db.execute("select count(*) from t").fetchone())'
		python3 -c 'import sqlite3; db = sqlite3.connect("a/wal")
db.executescript("pragma journal_mode=wal; create table t (n)")' 2>&1 | tail -1`,
		"ok 30\nsqlite3.OperationalError: disk I/O error")
}
