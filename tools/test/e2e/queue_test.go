//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	goruntime "runtime"
	"strings"
	"sync"
	"syscall"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
	skerry "skerry.dev/skerry/sdk/go"
)

// startRun starts a build of one step on the template "small".
func (w world) startRun(name, command string) (api.RequestedBuild, error) {
	return w.client.StartBuild(w.Context(), skerry.TemplateBuild{
		NewBuild: api.NewBuild{Name: name},
		Recipe:   api.Recipe{FromTemplate: "small", Steps: []api.Step{{Type: "RUN", Args: []string{command}}}},
	})
}

func (w world) follow(build api.RequestedBuild) (string, error) {
	var log strings.Builder
	err := w.client.FollowBuild(w.Context(), build.TemplateID, build.BuildID, func(line api.BuildLogLine) {
		log.WriteString(line.Message + "\n")
	})
	return log.String(), err
}

func testQueuedBuilds(w world) {
	w.buildFails([]string{"refused", "--from=none"}, "was not found")
	w.buildFails([]string{"refused", "--from=small", "--pool=33"}, "at most 32 sandboxes")
	w.lacks(w.skerry("template", "list"), "refused")

	const cached = "head -c 9 /dev/urandom | base64 >nonce"
	before, err := w.startRun("cached", cached)
	w.check(err)
	_, err = w.follow(before)
	w.check(err)

	var blockers []api.RequestedBuild
	for i := range nodepb.BuildSlots(goruntime.NumCPU()) {
		build, err := w.startRun("blocker", fmt.Sprint("sleep 100", i))
		w.check(err)
		blockers = append(blockers, build)
	}
	// As Harbor's trials do, each asks for the template that they all lack.
	const shared = "echo shared; date +%s%N >nonce"
	first, err := w.startRun("doomed-twin", shared)
	w.check(err)
	trials := make([]api.RequestedBuild, 25)
	errs := make([]error, len(trials))
	var requests sync.WaitGroup
	for i := range trials {
		requests.Go(func() { trials[i], errs[i] = w.startRun("trial", shared) })
	}
	requests.Wait()
	for _, err := range errs {
		w.check(err)
	}
	unwanted, err := w.startRun("unwanted", "echo never")
	w.check(err)
	again, err := w.startRun("cached-again", cached)
	w.check(err)

	w.equal(strings.Count(w.skerry("template", "builds", "trial"), "queued"), len(trials))
	status := w.http("GET", "/templates/trial/builds/"+trials[0].BuildID+"/status", "")
	w.contains(status.body, `"status":"waiting","queued":true`, "Queued")
	w.contains(w.skerry("template", "cancel", "unwanted"), unwanted.BuildID)
	log, err := w.follow(unwanted)
	w.contains(fmt.Sprint(err), "was cancelled")
	w.lacks(log, "never")
	_, err = w.client.CancelBuilds(w.Context(), "unwanted", "")
	w.refused(err, http.StatusConflict, "no build that is queued or running")
	w.check(w.client.DeleteTemplate(w.Context(), first.TemplateID))

	// What runs fails with its node. The queue and the cache outlast that, and the leader.
	w.signal(syscall.SIGKILL, "sjc-node", "sjc-scheduler")
	w.restart("sjc-scheduler", "sjc-node")
	_, err = w.follow(blockers[0])
	w.contains(fmt.Sprint(err), "restarted during the build")
	nonces := map[string]bool{}
	for i, trial := range trials {
		log, err := w.follow(trial)
		w.check(err)
		w.contains(log, "\nshared\n", "Build finished")
		if i%12 == 0 {
			nonces[w.create(options{Template: "trial:" + trial.BuildID}).login("cat nonce")] = true
		}
	}
	w.equal(len(nonces), 1)
	log, err = w.follow(again)
	w.check(err)
	w.contains(log, "CACHED")
	w.awaitHealthy("sjc")
}
