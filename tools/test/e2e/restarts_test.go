//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/region/membership/lease"
	"skerry.dev/skerry/tools/ops/drill"
)

// It has one region, so that no other can hide a failure.
func TestRollingRestart(t *testing.T) {
	long(t)
	t.Parallel()
	w := startWorld(t, "--regions=1", "--nodes=2", "--pool=0")
	const first, second = "sjc-node-1", "sjc-node-2"

	w.run("every role, under load", func(w world) {
		report := w.drill(drill.RollingRestart)
		w.equal(len(report.Processes), 6)
		w.equal(slices.IndexFunc(report.Calls, func(c drill.Call) bool { return c.Error != "" }), -1)
	})

	// What follows is on the first node.
	w.check(w.admin.DrainNode(w.Context(), second, true))
	w.awaitSandboxes("sjc", 0)

	w.run("work under way on the leader", func(w world) {
		leader := w.region("sjc").Leader
		w.underWay(first, func() { w.restart(leader) })
	})

	w.run("work under way on the only node", func(w world) { w.underWay(first, func() { w.restart(first) }) })

	w.run("a node that is away for longer than a lease", func(w world) {
		durable := w.create(options{Metadata: map[string]string{api.MetadataDurable: "1h"}})
		durable.sh("echo after the checkpoint >work")
		long, err := durable.processes().Start(w.Context(), script("while [ ! -e go ]; do sleep 0.1; done; echo done >long"))
		w.check(err)
		defer long.Close()
		w.equal(long.Receive(), true)
		w.check(w.admin.DrainNode(w.Context(), second, false)) // it could take over

		pid := w.processes(first)[0].PID
		w.signal(syscall.SIGTERM, first)
		w.eventually("the node has stopped", func() bool { return syscall.Kill(pid, 0) != nil })
		var work string
		var waiting sync.WaitGroup
		defer waiting.Wait()
		waiting.Go(func() { work, err = durable.trySh("touch go; cat work") })

		var settled api.Settled
		timeout := fmt.Sprint("--timeout=", lease.Wait+time.Second)
		output, waitErr := w.command(w.Context(), program, "wait", "--json", timeout).Output()
		w.check(json.Unmarshal(output, &settled))
		w.equal(waitErr != nil, true)
		w.contains(fmt.Sprint(settled.WaitingFor), "region sjc: node sjc-node-1 is restarting")
		w.restart(first)
		w.contains(w.skerry("wait"), "can be restarted")

		waiting.Wait()
		w.check(err)
		w.equal(work, "after the checkpoint")
		w.eventually("the command whose stream was cut has run to its end", func() bool {
			return durable.sh("cat long") == "done"
		})
		events, err := durable.Events(w.Context())
		w.check(err)
		w.equal(len(events), 0)
	})
}

// underWay calls restart while a command, a pause and a fork are at work on a node, and
// while ordinary and durable sandboxes are being created. None of that may fail.
func (w world) underWay(node string, restart func()) {
	commanded, paused, forked := w.create(options{}), w.create(options{}), w.create(options{})
	paused.remember("32M")
	forked.remember("32M")
	captures := func() []string {
		found, _ := filepath.Glob(filepath.Join(w.dir, node, "cache", "*"))
		return found
	}
	before := captures()

	var mu sync.Mutex
	var errs []error
	var clients sync.WaitGroup
	client := func(call func() error) {
		clients.Go(func() {
			err := call()
			mu.Lock()
			defer mu.Unlock()
			errs = append(errs, err)
		})
	}
	restarted := make(chan struct{})
	finish := sync.OnceFunc(func() { close(restarted); clients.Wait() })
	defer finish()
	for _, metadata := range []map[string]string{nil, {api.MetadataDurable: "1h"}} {
		client(func() error {
			for {
				b, err := w.tryCreate(options{Metadata: metadata})
				if err == nil {
					_, err = b.trySh("true")
				}
				if err != nil {
					return fmt.Errorf("a create with %v: %w", metadata, err)
				}
				select {
				case <-restarted:
					return nil
				case <-time.After(200 * time.Millisecond):
				}
			}
		})
	}
	stream, err := commanded.processes().Start(w.Context(), script("sleep 2; echo finished"))
	w.check(err)
	defer stream.Close()
	w.equal(stream.Receive(), true)
	var output strings.Builder
	client(func() error {
		for stream.Receive() {
			output.Write(stream.Msg().GetEvent().GetData().GetStdout())
		}
		return stream.Err()
	})
	var children []box
	client(paused.tryPause)
	client(func() error {
		outcomes, err := forked.Fork(w.Context(), 2, time.Hour)
		for _, child := range outcomes {
			err = errors.Join(err, child.Err)
			if child.Err == nil {
				w.atEnd(child.Kill)
				children = append(children, box{child.Sandbox, w})
			}
		}
		return err
	})
	w.eventually("a capture has begun", func() bool {
		return slices.ContainsFunc(captures(), func(dir string) bool { return !slices.Contains(before, dir) })
	})
	restart()
	finish()

	w.check(errors.Join(errs...))
	w.equal([]any{output.String(), len(children), paused.state()}, "[finished\n 2 paused]")
	for _, b := range append(children, forked, paused.resume()) {
		b.recall()
	}
	w.skerry("wait")
}
