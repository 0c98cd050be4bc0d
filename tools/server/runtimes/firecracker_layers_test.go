//go:build firecracker

package runtimes

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"

	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/node/sparse"
)

// These tests count bytes, which are the same under emulation.

const dropCaches = "sync; echo 3 | sudo tee /proc/sys/vm/drop_caches >/dev/null; "

// layers returns the paths of a chain of up to ten layers, the lowest first.
func (s suite) layers(dir, kind string) []string {
	paths, err := filepath.Glob(filepath.Join(dir, kind+".?.*.layer"))
	s.check(err)
	return paths
}

// topMB returns the disk that the top layer of a chain takes.
func (s suite) topMB(dir, kind string) int64 {
	layers := s.layers(dir, kind)
	info, err := os.Stat(layers[len(layers)-1])
	s.check(err)
	return diskspace.Allocated(info) >> 20
}

// traffic is what this process, which stands for the agent, has read and written.
type traffic struct{ read, written uint64 }

func agentTraffic() (traffic, error) {
	self, err := procfs.Self()
	if err != nil {
		return traffic{}, err
	}
	counts, err := self.IO()
	return traffic{counts.RChar, counts.WChar}, err
}

func (t traffic) since(before traffic) traffic {
	return traffic{t.read - before.read, t.written - before.written}
}

func (s suite) trafficOf(step func()) traffic {
	before, err := agentTraffic()
	s.check(err)
	step()
	after, err := agentTraffic()
	s.check(err)
	return after.since(before)
}

// watchPauses relays the VM's API. The function that it returns gives the traffic of the last pause.
func (g guest) watchPauses() func() traffic {
	socket, moved := g.proc("root/api.sock"), g.proc("root/moved.sock")
	g.s.check(os.Rename(socket, moved))
	listener, err := net.Listen("unix", socket)
	g.s.check(err)
	relay := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "vm" },
		Transport: &http.Transport{
			DisableKeepAlives: true,
			DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, "unix", moved)
			},
		},
	}
	var paused, resumed atomic.Pointer[traffic]
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, readErr := io.ReadAll(r.Body)
		now, err := agentTraffic()
		switch {
		case err != nil || readErr != nil:
			g.s.Error(err, readErr)
		case bytes.Contains(body, []byte("Paused")):
			paused.Store(&now)
		case bytes.Contains(body, []byte("Resumed")):
			resumed.Store(&now)
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		relay.ServeHTTP(w, r)
	})}
	go server.Serve(listener) //nolint:errcheck // it is closed
	g.s.Cleanup(func() { server.Close() })
	return func() traffic { return resumed.Load().since(*paused.Load()) }
}

func testOnlyChanges(s suite) {
	s.Logf("the template: %d MB of memory, %d MB of disk",
		s.topMB(s.template.Dir, "memory"), s.topMB(s.template.Dir, "disk"))
	s.equal(s.topMB(s.template.Dir, "disk") < 2, true) // all that a create copies
	g := s.start()
	g.sh("yes | head -c 32M >large; sync")
	first := g.save()
	g.sh("echo small >small; sync")
	second := g.save()
	sizes := []int64{
		s.topMB(first.Dir, "memory"), s.topMB(first.Dir, "disk"),
		s.topMB(second.Dir, "memory"), s.topMB(second.Dir, "disk"),
	}
	s.Log("MB of memory and disk, twice:", sizes)
	if sizes[0] < 32 || sizes[0] > 80 || sizes[1] != 32 || sizes[2] > 16 || sizes[3] != 0 {
		s.Error("those are not the changes")
	}

	// The store is given each layer by itself, and the machine has them all under the same names.
	files, err := s.host.Files(second)
	s.check(err)
	s.equal(len(files), 7)
	delete(files, "state")
	for name, paths := range files {
		s.equal(paths, []string{filepath.Join(second.Dir, name)})
		_, err := os.Stat(filepath.Join(g.dir(), "layers", name))
		s.check(err)
	}
}

func testFreedMemory(s suite) {
	g := s.start()
	g.sh("head -c 8M /dev/urandom >/dev/shm/kept; cksum /dev/shm/kept >sum; yes | head -c 128M >/dev/shm/freed")
	peak := g.memory().Anonymous >> 20
	g.sh("rm /dev/shm/freed")
	for deadline := time.Now().Add(waitLimit); g.memory().Anonymous>>20 > peak-112; time.Sleep(time.Second) {
		if time.Now().After(deadline) {
			s.Fatalf("it still has %d of %d MB", g.memory().Anonymous>>20, peak)
		}
	}
	snapshot := g.save()
	layerMB := s.topMB(snapshot.Dir, "memory")
	s.Logf("it went from %d MB to %d, and its next layer has %d", peak, g.memory().Anonymous>>20, layerMB)
	s.equal(layerMB < 64, true)

	// A copy gives back pages that its snapshot has. Those that it uses again are saved again.
	g.sh("yes old | head -c 96M >/dev/shm/file")
	clone := s.restore(g.save())
	g.Destroy()
	clone.sh("rm /dev/shm/file")
	mappings := func() int { return strings.Count(s.read(clone.proc("maps")), "/memory\n") }
	for deadline := time.Now().Add(waitLimit); mappings() < 2; time.Sleep(time.Second) {
		if time.Now().After(deadline) {
			s.Fatal("the copy has given nothing back")
		}
	}
	clone.save()
	clone.sh("head -c 128M /dev/zero >/dev/shm/zeros")
	const verify = "cksum /dev/shm/kept | cmp - sum && cmp -n 128M /dev/shm/zeros /dev/zero && echo whole"
	s.equal(s.restore(clone.save()).sh(verify), "whole")
}

func testDiskInPause(s suite) {
	const little = 256 << 10 // the API's calls, and the guest's replies
	g := s.start()
	lastPause := g.watchPauses()
	g.sh("yes | head -c 32M >large; sync")
	g.save()
	s.Logf("after 32 MB were written, in the pause: %+v", lastPause())
	s.equal(lastPause().read < little && lastPause().written < little, true)

	g.sh("yes no | head -c 1M >small; sync")
	preparer := g.Machine().(machine.Preparer)
	ahead := s.trafficOf(func() { s.check(preparer.PrepareSnapshot(s.ctx())) })
	second := g.save()
	s.Logf("after 1 MB more, ahead: %+v; in the pause: %+v", ahead, lastPause())
	s.equal(ahead.written < 1<<20+little && lastPause().read < little, true)
	s.equal(s.topMB(second.Dir, "disk"), 1)

	// Outside the cgroup of commands, a writer goes on during a snapshot. Its disk and its memory agree.
	g.sh(`cat >/dev/shm/writer.py <<-'END'
		import mmap, os
		disk, block, n = os.open("log", os.O_CREAT | os.O_RDWR | os.O_DIRECT), mmap.mmap(-1, 4096), 0
		while not os.path.exists("/dev/shm/stop"):
		    if n >= 512:
		        os.preadv(disk, [block], n % 512 * 4096)
		        assert int(block[:]) == n - 512
		    block[:] = b"%4096d" % n
		    os.pwrite(disk, block, n % 512 * 4096)
		    n += 1
		    if n == 512: print("started", flush=True)
		for i in range(n - 512, n):
		    os.preadv(disk, [block], i % 512 * 4096)
		    assert int(block[:]) == i
		print("whole")
	END
	sudo setsid sh -c 'echo $$ >/sys/fs/cgroup/cgroup.procs; python3 /dev/shm/writer.py; echo end' >/dev/shm/out 2>&1 &
	until [ -s /dev/shm/out ]; do sleep 0.1; done`)
	const result = "touch /dev/shm/stop; until grep -q ^end /dev/shm/out; do sleep 0.1; done; cat /dev/shm/out"
	snapshot := g.save()
	s.Logf("with a writer, in the pause: %+v", lastPause())
	s.equal(lastPause().read < little && lastPause().written < little, true)
	s.equal(g.sh(result), "started\nwhole\nend")
	g.Destroy()
	clone := s.restore(snapshot)
	s.equal(clone.sh(result), "started\nwhole\nend")
	s.equal(clone.sh(dropCaches+"yes | cmp -n 32M - large && yes no | cmp -n 1M - small && echo whole"), "whole")
}

func testFirstRestore(s suite) {
	const verify = "cksum /dev/shm/file | cmp - sum && echo whole"
	g := s.start()
	g.sh("yes | head -c 64M >/dev/shm/file; cksum /dev/shm/file >sum")
	snapshot := g.save()
	g.Destroy()
	view, err := sparse.OpenView(s.layers(snapshot.Dir, "memory"))
	hasViews := !errors.Is(err, sparse.ErrNoView)
	if hasViews {
		s.check(err)
		view.Close()
	}

	var first, second guest
	once := s.trafficOf(func() { first = s.restore(snapshot) })
	again := s.trafficOf(func() { second = s.restore(snapshot) })
	// Each includes the jailer's copy of Firecracker, and the disk.
	extra := int64(once.written) - int64(again.written)
	s.Logf("the first restore wrote %d bytes more than the second; views: %v", extra, hasViews)
	s.equal(extra < 2<<20, hasViews)

	// Copies share what they read, and need neither the snapshot nor their agent.
	s.remove(snapshot)
	s.equal(first.sh(verify), "whole")
	s.equal(second.sh(verify), "whole")
	sharedMB := (second.memory().SharedClean + second.memory().SharedDirty) >> 20
	s.Logf("two copies share %d MB", sharedMB)
	s.equal(sharedMB >= 64, true)
	first.Destroy()
	second.claim("copy")
	second = second.adopted()
	s.equal(second.sh(verify), "whole")
	s.equal(s.restore(second.save()).sh(verify), "whole")
}

// Release 33eca20 named layers by their numbers, and kept a machine's in "base".
func testEarlierLayers(s suite) {
	nameByNumber := func(dir string) {
		for _, kind := range []string{"memory", "disk"} {
			for i, path := range s.layers(dir, kind) {
				s.check(os.Rename(path, filepath.Join(dir, fmt.Sprint(kind, ".", i))))
			}
		}
	}
	g := s.start()
	g.sh("echo 1 | tee /dev/shm/file >file; sync")
	snapshot := g.save()
	g.Destroy()
	nameByNumber(snapshot.Dir)
	g = s.restore(snapshot)
	flattened, _ := s.throughStore(s.newStore(), snapshot)
	s.equal(s.restore(s.restore(flattened).save()).sh(dropCaches+"cat /dev/shm/file file"), "1\n1")

	g.claim("earlier")
	g.sh("echo 2 | tee -a /dev/shm/file >>file; sync")
	nameByNumber(filepath.Join(g.dir(), "layers"))
	s.check(os.Rename(filepath.Join(g.dir(), "layers"), filepath.Join(g.dir(), "base")))
	snapshot = g.adopted().save()
	s.equal(len(s.layers(snapshot.Dir, "memory")), 3)
	s.equal(s.restore(snapshot).sh(dropCaches+"cat /dev/shm/file file"), "1\n2\n1\n2")
}
