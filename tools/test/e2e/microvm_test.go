//go:build e2e && firecracker

package e2e

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

// TestInMicroVMs has what depends on the guest's kernel, out of tests that are too long for the lab.
func TestInMicroVMs(t *testing.T) {
	w := startWorld(t, "--regions=1", "--schedulers=1", "--pool=0")
	w.runWithEachIsolate("copies", testCopiesOfAnIsolate)

	w.run("a built template", func(w world) {
		w.build("small", "--archive", w.saved(w.smallImage()), "--memory-mb=256")
		w.build("site", "--memory-mb=256", w.dockerfile("FROM template/small", "WORKDIR /srv", "COPY Dockerfile .",
			"RUN --mount=target=/context --network=none cmp /context/Dockerfile Dockerfile && echo built >note",
			"RUN mv /image/bin /srv/bin && rm /kept && ln note twin",
			"CMD httpd -f -p 8080", "HEALTHCHECK CMD wget -qO /dev/null localhost:8080/note"))
		const look = "echo $(wget -qO- localhost:8080/note) $(ls . bin) $(stat -c %h twin) $(ls /kept /image 2>/dev/null)"
		b := w.create(options{Template: "site"})
		w.equal(b.login(look), "built .: Dockerfile bin note twin bin: tool 2 /image:")
		w.equal(b.fork(1)[0].login(look), b.login(look))
	})

	// Each layer is a disk, and a microVM has interrupts for only so many devices.
	w.run("an image with the most layers", func(w world) {
		w.build("layers-1", "--archive", w.saved(w.smallImage()), "--memory-mb=256")
		for layers := 2; layers <= machine.MaxImageLayers; layers++ {
			from, step := fmt.Sprint("FROM template/layers-", layers-1), fmt.Sprint("COPY Dockerfile /layers/", layers)
			w.build(fmt.Sprint("layers-", layers), "--memory-mb=256", w.dockerfile(from, step))
		}
		b := w.create(options{Template: fmt.Sprint("layers-", machine.MaxImageLayers)})
		const count = "echo $(ls /sys/block/dm-0/slaves | wc -l) $(cat /layers/* | grep -c FROM)"
		want := fmt.Sprint(machine.MaxImageLayers, machine.MaxImageLayers-1)
		w.equal(b.fork(1)[0].login(count), want)
	})

	w.run("a volume", func(w world) {
		v := w.volume("shared", 0)
		v.write("given", "one")
		b := w.create(mounting(v))
		w.equal(b.sh("cd /mnt/shared; cat given; cp /bin/echo program; ./program two >made"), "one")
		w.equal(v.read("made"), "two")
		b.fork(1)[0].sh("echo three >/mnt/shared/forked")
		b.pause()
		b, err := b.tryResume(skerry.ConnectOptions{BypassPool: true})
		w.check(err)
		w.equal(b.sh("cat /mnt/shared/forked"), "three")
	})

	w.run("a timeline", func(w world) {
		b := w.create(options{Template: api.TemplateBase, Timeline: true})
		b.sh("echo one | tee file >/dev/shm/kept")
		b.sh("echo two | tee file >/dev/shm/kept")
		timeline := w.client.Timeline(b.SandboxID)
		diff, err := timeline.Diff(w.Context(), 2)
		w.check(err)
		w.contains(string(diff), "-one\n+two\n")
		_, err = timeline.Rewind(w.Context(), 1)
		w.check(err)
		w.equal(b.sh("cat file /dev/shm/kept"), "one\none")
	})

	w.run("Bash and JavaScript, and metrics", func(w world) {
		b := w.create(options{Template: api.TemplateBase})
		cell := func(b box, language, code string) string {
			result, err := b.RunCell(w.Context(), skerry.Cell{Code: code, Language: language})
			w.check(err)
			w.equal(result.Error, "")
			return result.Stdout
		}
		cell(b, "bash", "x=21")
		cell(b, "js", "const x = 21; crypto.randomUUID()")
		child := b.fork(1)[0]
		w.equal(cell(child, "bash", "echo $((x * 2))")+cell(child, "js", "console.log(x * 2)"), "42\n42\n")
		const random = "console.log(crypto.randomUUID())"
		w.lacks(cell(b, "js", random), cell(child, "js", random))
		w.eventually("it has metrics", func() bool {
			samples, err := w.client.Metrics(w.Context(), b.SandboxID, time.Time{}, time.Time{})
			w.check(err)
			return len(samples) > 0 && samples[len(samples)-1].MemUsed > 0 && samples[len(samples)-1].DiskTotal > 0
		})
	})
}

// TestMicroVMsAcrossRegions has three, since a failover needs a majority of them. Each has one node.
func TestMicroVMsAcrossRegions(t *testing.T) {
	w := startWorld(t, "--schedulers=1", "--pool=0")
	w.run("a move", func(w world) {
		b := w.create(options{Template: api.TemplateBase, Location: seattle, Timeout: time.Hour})
		w.equal(b.Region+" "+b.Runtime, "sjc "+runtime)
		b.remember("4M")
		b.sh("echo kept >file; setsid sleep 3600 >/dev/null 2>&1 &")
		moved, err := b.Migrate(w.Context(), "fra")
		w.check(err)
		w.equal(moved.Region, "fra")
		b.recall()
		w.equal(b.sh("cat file; pgrep -c sleep"), "kept\n1")
		w.equal(b.events(), "[moved sjc>fra]")
	})

	w.run("a failover", func(w world) {
		opts := durable(seattle)
		opts.Template = api.TemplateBase
		b := w.create(opts)
		b.remember("4M")
		b.awaitStandby("fra")
		b.sh("echo saved >file")
		checkpoint := b.checkpoint()
		b.sh("echo lost >file")
		w.signal(syscall.SIGKILL, "sjc")
		w.eventually("the standby has it", func() bool {
			now, err := w.client.Get(w.Context(), b.SandboxID)
			return err == nil && now.Region == "fra"
		})
		w.equal(b.wantRewind().Equal(checkpoint.TakenAt), true)
		w.equal(b.sh("cat file"), "saved")
		b.recall()
		w.equal(b.events(), "[region-lost sjc>fra]")
	})
}
