//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

func TestIsolatesThroughFailures(t *testing.T) {
	long(t)
	t.Parallel()
	w := startWorld(t, "--schedulers=1", "--pool=0")
	w.run("no worker serves two tenants", testWorkersOfTenants)
	w.run("killed workers", testKilledWorkers)
	w.run("a killed agent", testIsolatesAreAdopted)
	w.run("a killed agent, while a tool waits", testKilledAgentWhileAToolWaits)
	w.run("the neighbours of a stuck cell", testNeighboursOfAStuckCell)
	w.run("a pause during a cell", testPauseDuringAnIsolatesCell)
	w.run("a lease that lapses", testIsolateWithoutALease)
	w.run("a reboot", testIsolatesThroughAReboot)
	w.run("a loss of power", testIsolatesThroughALossOfPower)
	w.run("a thousand at once", testAThousandIsolates)
	w.run("an operator's template", testOperatorsIsolateTemplate)
	w.runWithEachIsolate("a move", testMoveOfAnIsolate)
	w.run("a lost region", testIsolatesOfALostRegion)
	w.awaitNothingKept()
	w.eventually("no isolate has a folder", func() bool {
		return len(filesUnder(filepath.Join(w.dir, node, "isolates"))) == 0
	})
}

// eachIsolate returns one of each template, with the digit 1.
func (w world) eachIsolate(opts func() options) (boxes []isolateBox) {
	for template := range isolateTemplates {
		b := w.createIsolate(template, opts())
		b.add(1)
		boxes = append(boxes, b)
	}
	return boxes
}

func inSeattle() options { return options{Location: seattle} }

func durableInSeattle() options { return durable(seattle) }

// workerOf returns the machine that does the work of a JavaScript isolate.
func (w world) workerOf(b isolateBox) (busiest string) {
	used := func(name string) time.Duration { return machine.TotalCPUTime(w.group(node).Child(name).PIDs()) }
	// A worker that is being started ahead of need is busy too, but not twice in a row.
	w.eventually("one machine is the busiest", func() bool {
		before := map[string]time.Duration{}
		for _, name := range w.machines(node) {
			before[name] = used(name)
		}
		b.cell("for (let i = 0; i < 5e6; i++);")
		last := busiest
		var most time.Duration
		for name, earlier := range before {
			if grown := used(name) - earlier; grown > most {
				busiest, most = name, grown
			}
		}
		return busiest == last
	})
	return busiest
}

func testWorkersOfTenants(w world) {
	first, second := w.asTenant("first"), w.asTenant("second")
	b := first.createIsolate(api.TemplateIsolateJS, inSeattle())
	firstWorker := w.workerOf(b)
	w.check(b.Kill(w.Context()))
	if w.workerOf(second.createIsolate(api.TemplateIsolateJS, inSeattle())) == firstWorker {
		w.Errorf("machine %s has served both", firstWorker)
	}
	w.equal(w.workerOf(first.createIsolate(api.TemplateIsolateJS, inSeattle())), firstWorker)
}

// startCell returns once a cell has printed something. The channel gets how it has ended.
func (b isolateBox) startCell(code string) <-chan string {
	ended, begun := make(chan string, 1), make(chan struct{})
	begin := sync.OnceFunc(func() { close(begun) })
	go func() {
		defer begin()
		ctx, cancel := context.WithTimeout(b.w.Context(), waitLimit)
		defer cancel()
		outcome := "it succeeded"
		for out, err := range b.StreamCell(ctx, skerry.Cell{Code: code}) {
			begin()
			if err != nil {
				outcome = "it broke off: " + err.Error()
			} else if out.Exception != nil {
				outcome = "it failed: " + out.Exception.Name + ": " + out.Exception.Value
			}
		}
		ended <- outcome
	}()
	<-begun
	return ended
}

func testKilledWorkers(w world) {
	boxes := w.eachIsolate(inSeattle)
	spinning := w.createIsolate(api.TemplateIsolateJS, inSeattle())
	spinning.add(1)
	ended := spinning.startCell("x.push(2); console.log('begun'); for (;;);")
	for _, name := range w.machines(node) {
		for _, pid := range w.group(node).Child(name).PIDs() {
			_ = syscall.Kill(pid, syscall.SIGKILL) // it may have ended with another
		}
	}
	w.contains(<-ended, "it failed", "worker")
	for _, b := range append(boxes, spinning) {
		b.want("1")
		w.wantNoIncident(b.box)
	}
}

func testIsolatesAreAdopted(w world) {
	boxes := w.eachIsolate(inSeattle)
	ticking := w.createIsolate(api.TemplateIsolateJS, inSeattle())
	killed := w.createIsolate(api.TemplateIsolateJS, inSeattle())
	ticking.cell("import fs from 'node:fs'; setInterval(() => fs.writeFileSync('tick', String(Date.now())), 200); 0")
	w.check(killed.Kill(w.Context()))
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		w.signal(signal, node)
		w.awaitEnd(node)
		w.restart(node)
		w.awaitSandboxes("sjc", len(boxes)+1)
		tick := ticking.peek("tick")
		w.eventually("its timer goes on with no cell", func() bool { return ticking.peek("tick") != tick })
		for _, b := range boxes {
			b.add(2)
		}
	}
	for _, b := range boxes {
		b.want("122")
		w.wantNoIncident(b.box)
	}
}

func testPauseDuringAnIsolatesCell(w world) {
	b := w.createIsolate(api.TemplateIsolateJS, inSeattle())
	b.add(1)
	for _, wait := range []string{"for (;;);", "await new Promise(resolve => setTimeout(resolve, 3600e3))"} {
		ended := b.startCell("console.log('begun'); " + wait)
		b.as(b.fork(1)[0]).want("1")
		b.pause()
		w.lacks(<-ended, "it succeeded")
		b.resume()
		b.want("1")
	}
}

func testIsolateWithoutALease(w world) {
	b := w.createIsolate(api.TemplateIsolateJS, durable(seattle, api.MetadataRegions, "sjc"))
	b.cell("const ticks = []; setInterval(() => ticks.push(Date.now()), 50); 0")
	w.signal(syscall.SIGKILL, "sjc-scheduler")
	frozen := regexp.MustCompile("is frozen.*" + b.SandboxID)
	w.eventually("it is frozen", func() bool { return frozen.MatchString(w.logs()[node+".log"]) })
	// Nothing is to happen, so there is nothing to wait for. The margin is for a turn that was under way.
	from := time.Now().Add(500 * time.Millisecond)
	time.Sleep(time.Until(from) + time.Second)
	to := time.Now()
	w.restart("sjc-scheduler")
	w.awaitWhole()
	w.eventually("its timer goes on", func() bool {
		result, _ := b.tryPython(fmt.Sprint("ticks.at(-1) > ", to.UnixMilli())) // it fails until the lease is back
		return result.Value == "true"
	})
	w.equal(b.cell(fmt.Sprintf("ticks.filter(t => t > %d && t < %d).length", from.UnixMilli(), to.UnixMilli())), "0")
}

func testIsolatesThroughAReboot(w world) {
	boxes := append(w.eachIsolate(inSeattle), w.eachIsolate(durableInSeattle)...)
	w.signal(syscall.SIGKILL, node) // so the shutdown has to find that there is something to save
	w.reboot(node)
	for _, b := range boxes {
		b.want("1")
		w.wantNoIncident(b.box)
	}
}

// wantRewound checks that the next cell fails, and that the isolate then has the digits.
func (b isolateBox) wantRewound(digits string) {
	b.w.Helper()
	b.w.eventually("it says that it has gone back", func() bool {
		result, err := b.tryPython("1")
		b.w.equal(result.Value, "")
		_, isTold := skerry.RewoundTo(err)
		return isTold
	})
	b.want(digits)
}

func testIsolatesThroughALossOfPower(w world) {
	unsaved, saved := w.eachIsolate(inSeattle), w.eachIsolate(durableInSeattle)
	for _, b := range saved {
		b.checkpoint()
		b.add(2)
	}
	w.reboot(node, "--hard")
	for _, b := range saved {
		b.wantRewound("1")
	}
	for _, b := range unsaved {
		w.eventually("it is lost", func() bool { return b.state() == gone })
	}
}

func testAThousandIsolates(w world) {
	onlyHere := map[string]string{api.MetadataRegions: "sjc"}
	opts := options{Template: api.TemplateIsolateJS, Timeout: time.Hour, Metadata: onlyHere}
	var all sync.WaitGroup
	for range 1000 {
		all.Go(func() {
			b, err := w.tryCreate(opts)
			if err != nil {
				w.Error(err)
				return
			}
			if result, err := b.tryPython("process.env.E2B_SANDBOX_ID"); !strings.Contains(result.Value, b.SandboxID) {
				w.Errorf("%s has answered %+v, %v", b.SandboxID, result, err)
			}
		})
	}
	all.Wait()
	w.awaitSandboxes("sjc", 1000)
}

func testOperatorsIsolateTemplate(w world) {
	w.skerry("templates", "set", "tiny", "--from="+api.TemplateIsolatePython, "--memory-mb=16")
	w.contains(w.fails(nil, "templates", "set", "tiny", "--pool=1"), "needs no pool")
	w.skerry("wait")
	b := w.create(options{Template: "tiny"})
	w.equal(b.Runtime, api.IsolateRuntime(runtime))
	w.equal(b.MemoryMB, 16)
	w.equal(b.python("len([1, 2])"), "2")
}

func testMoveOfAnIsolate(w world, template string) {
	for _, opts := range []options{{Location: seattle}, durable(seattle)} {
		b := w.createIsolate(template, opts)
		b.add(1)
		w.eventually("it moves", func() bool { // the image may take longer to be stored than one call waits
			return b.route("POST", "/migrate", `{"region": "fra"}`).status/100 == 2
		})
		w.equal(b.info().Region+" "+b.info().Runtime, "fra "+b.Runtime)
		b.want("1")
	}
}

func testIsolatesOfALostRegion(w world) {
	boxes := w.eachIsolate(durableInSeattle)
	periodic := w.createIsolate(api.TemplateIsolateJS, durable(seattle, api.MetadataDurable, "1s"))
	periodic.add(7)
	since := time.Now()
	w.eventually("it has been saved, and is then left alone", func() bool {
		d := periodic.info().Durability
		return d.Unchanged && d.Checkpoint.TakenAt.After(since)
	})
	for _, b := range boxes {
		b.checkpoint()
		b.add(2)
	}
	w.signal(syscall.SIGKILL, "sjc")
	for _, b := range boxes {
		b.wantRewound("1")
		w.equal(b.events(), "[region-lost sjc>fra]")
	}
	periodic.wantRewound("7")
	// The old copies are adopted, and have to end.
	w.restart("sjc")
	w.awaitWhole()
	w.awaitSandboxes("sjc", 0)
}

func TestIsolatesOutliveTheirImage(t *testing.T) {
	long(t)
	lib := t.TempDir()
	world{t, &deployment{}}.exec("bash", "-ec", `cd "$0"; cp "$1"/{guest,isolates}.erofs .; ln -s "$1"/{gvisor,image} .
		cp isolates.erofs other; truncate -s +4096 other`,
		lib, filepath.Join(repo, "lib", "skerry"))
	t.Setenv("SKERRY_LIB", lib)
	w := startWorld(t, "--regions=1", "--schedulers=1", "--pool=0")
	running, paused := w.eachIsolate(inSeattle), w.eachIsolate(inSeattle)
	snapshot := paused[0].snapshot()
	for _, b := range paused {
		b.pause()
	}

	w.check(os.Remove(filepath.Join(lib, "isolates.erofs")))
	w.restart(node)
	w.skerry("wait")
	_, err := w.tryCreate(options{Template: api.TemplateIsolateJS})
	w.refused(err, http.StatusServiceUnavailable, "isolates", "is not installed")

	w.check(os.Rename(filepath.Join(lib, "other"), filepath.Join(lib, "isolates.erofs")))
	w.restart(node)
	w.skerry("wait")
	if now := w.createIsolate(api.TemplateIsolateJS, options{}).snapshot(); now.RuntimeVersion == snapshot.RuntimeVersion {
		t.Errorf("a new isolate has the old image, %s", now.RuntimeVersion)
	}
	for _, b := range running {
		b.want("1")
		b.kill()
	}

	// The node has to fetch the old image from the store.
	w.signal(syscall.SIGKILL, node)
	w.check(os.Remove(filepath.Join(w.dir, node, "images", snapshot.RuntimeVersion)))
	w.restart(node)
	for _, b := range paused {
		b.resume()
		b.want("1")
	}
	clone := paused[0].as(w.create(options{Template: snapshot.SnapshotID}))
	clone.want("1")
	w.equal(clone.snapshot().RuntimeVersion, snapshot.RuntimeVersion)
}
