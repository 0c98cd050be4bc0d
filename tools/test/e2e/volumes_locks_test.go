//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"sync"

	skerry "skerry.dev/skerry/sdk/go"
)

// holdLock starts a process that takes a lock, and appends to the file under it whenever ~/poke
// appears. Its outcome goes to ~/poked.
func (b box) holdLock(path string) {
	b.w.Helper()
	b.sh(`rm -f ~/locked ~/poke ~/poked
		(exec 3>>` + path + `; flock 3; touch ~/locked
		for ((i = 0; i < 20000; i++)); do
			if rm ~/poke; then { echo poked >&3 && echo written; } &>~/outcome; mv ~/outcome ~/poked; fi; sleep 0.05
		done) &>/dev/null &
		echo $! >~/holder; until [ -e ~/locked ]; do sleep 0.02; done`)
}

func (b box) pokeHolder() string {
	b.w.Helper()
	return b.sh(`touch ~/poke; until [ -e ~/poked ]; do sleep 0.02; done; cat ~/poked; rm ~/poked`)
}

func (b box) canLock(path string) bool {
	b.w.Helper()
	return b.sh("flock -n "+path+" echo yes || echo no") == "yes"
}

func testVolumeLocks(w world) {
	v := w.volume("locks", 0)
	a, b := w.create(mounting(v)), w.create(mounting(v))
	const file = "/mnt/locks/file"
	a.holdLock(file)
	w.equal(a.canLock(file) || b.canLock(file), false)
	w.equal(b.sh("flock -w 0.2 "+file+" true || echo gave up"), "gave up")

	// A process that waits goes on waiting through a pause, and one that holds goes on holding.
	b.sh("(flock " + file + " touch ~/got) &>~/errors &")
	for _, paused := range []*box{&a, &b} {
		paused.pause()
		var err error
		*paused, err = paused.tryResume(skerry.ConnectOptions{BypassPool: true})
		w.check(err)
	}
	w.equal(a.pokeHolder(), "written")

	child := a.fork(1)[0]
	w.contains(child.pokeHolder(), "Input/output error")
	child.sh("kill $(cat ~/holder)")
	w.eventually("the fork can write", func() bool { return child.sh("touch /mnt/locks/other && echo yes") == "yes" })
	w.equal(a.pokeHolder(), "written")
	w.equal(b.sh("ls ~/got 2>/dev/null; cat ~/errors"), "")
	w.check(a.Kill(w.Context()))
	b.sh("until [ -e ~/got ]; do sleep 0.02; done")
	w.equal(v.read("file"), "poked\npoked")

	// fcntl's are by range, and end with any close by their process.
	child.python(`import fcntl, os, struct
ranges = open("/mnt/locks/ranges", "w+")
fcntl.lockf(ranges, fcntl.LOCK_EX, 10, 5)`)
	const probe = `import fcntl, struct
with open("/mnt/locks/ranges", "r+") as f:
    fcntl.lockf(f, fcntl.LOCK_EX | fcntl.LOCK_NB, 5, 0)
    answer = fcntl.fcntl(f, fcntl.F_GETLK, struct.pack("hhqqi", fcntl.F_RDLCK, 0, 0, 0, 0))
    kind, _, start, length, _ = struct.unpack("hhqqi", answer)
(start, length) if kind == fcntl.F_WRLCK else None`
	w.equal(b.python(probe), "(5, 10)")
	child.python(`open("/mnt/locks/ranges").close()`)
	w.equal(b.python(probe), "")
}

// ledgerProgram adds rows until it has added COUNT, or ~/stop exists. A row's number is the count of
// those before it, and one row of another table has that count too. It prints how many it has added.
const ledgerProgram = `
import os, sqlite3, sys, time
db = sqlite3.connect(sys.argv[1], timeout=120, isolation_level=None)
db.executescript("""begin immediate;
    create table if not exists entries (n integer primary key, filler);
    create table if not exists total as select 0 as n;
    commit""")
added = 0
while added < int(sys.argv[2]) and not os.path.exists(os.path.expanduser("~/stop")):
    db.execute("begin immediate")
    (n,) = db.execute("select n from total").fetchone()
    time.sleep(0.05)  # without locks, another writer now reads the same count
    db.execute("insert into entries values (?, randomblob(20000))", (n,))
    db.execute("update total set n = ?", (n + 1,))
    db.execute("commit")
    added += 1
print(added)
`

func ledgerCommand(path string, count int) string {
	return fmt.Sprintf("python3 -c '%s' %s %d", ledgerProgram, path, count)
}

// ledgerRows checks a database of ledgerProgram's, and returns how many rows it has.
func (b box) ledgerRows(path string) (rows int) {
	b.w.Helper()
	output := b.sh(`python3 -c 'import sqlite3, sys
db = sqlite3.connect(sys.argv[1], timeout=120, isolation_level=None)
db.execute("begin")
queries = ["pragma integrity_check", "select n from total", "select count(*) from entries"]
print(*(db.execute(q).fetchone()[0] for q in queries))' ` + path)
	fields := strings.Fields(output)
	if len(fields) != 3 || fields[0] != "ok" || fields[1] != fields[2] {
		b.w.Fatalf("%s is not whole: %s", path, output)
	}
	_, err := fmt.Sscan(fields[1], &rows)
	b.w.check(err)
	return rows
}

func testSQLiteWriters(w world) {
	v := w.volume("sqlite", 0)
	boxes := []box{w.create(mounting(v)), w.create(mounting(v))}
	outputs, failures := make([]string, len(boxes)), make([]error, len(boxes))
	var writers sync.WaitGroup
	for i, b := range boxes {
		writers.Go(func() { outputs[i], failures[i] = b.trySh(ledgerCommand("/mnt/sqlite/db", 25)) })
	}
	writers.Wait()
	w.equal(fmt.Sprint(outputs, failures), "[25 25] [<nil> <nil>]")
	w.equal(boxes[0].ledgerRows("/mnt/sqlite/db"), 50)
}
