//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"strings"
)

// testWhatStepsRecord has what takes a real runtime and gateway. The rest is tested in node/recorder.
func testWhatStepsRecord(w world) {
	b := w.create(options{Timeline: true, Env: map[string]string{"API_KEY": "from-the-create"}})
	timeline := w.client.Timeline(b.SandboxID)
	diff := func(step uint64) string {
		patch, err := timeline.Diff(w.Context(), step)
		w.check(err)
		return string(patch)
	}
	const (
		inImage = "/usr/share/common-licenses/BSD" // no directory above it has been written to
		edit    = "sudo sed -i '$s/$/%s/' " + inImage
	)

	b.sh(fmt.Sprintf(edit, "1"))
	w.contains(diff(1), "--- a"+inImage, "-SUCH DAMAGE.\n+SUCH DAMAGE.1\n")
	b.sh(fmt.Sprintf(edit, "2"))
	_, err := timeline.Rewind(w.Context(), 1)
	w.check(err)
	b.sh(fmt.Sprintf(edit, "3"))
	w.contains(diff(3), "-SUCH DAMAGE.1\n+SUCH DAMAGE.13\n")

	w.equal(b.upload("token", strings.NewReader(b.EnvdAccessToken+"\n")), http.StatusOK)
	w.contains(diff(4), "+[redacted]\n")
	w.equal(b.sh("echo $API_KEY"), "from-the-create")
	step, err := timeline.Step(w.Context(), 5)
	w.check(err)
	w.equal(step.Stdout, "[redacted]\n")

	w.check(b.Kill(w.Context()))
	w.check(timeline.Delete(w.Context()))
}

func testACallInFlightAtARestart(w world) {
	b := w.create(withTimeline(options{})).forgottenAtEnd()
	name := w.busyNode()
	req := script(`touch began; until [ -e /dev/shm/go ]; do sleep 0.1; done; echo "$API_KEY"`)
	req.Process.Envs = map[string]string{"API_KEY": "from-the-call"}
	cut := make(chan struct{})
	go func() {
		defer close(cut)
		_, _ = b.tryStart(req) // the restart cuts it
	}()
	w.eventually("the command runs", func() bool { return b.peek("began") != gone })
	w.restart(name)
	<-cut
	w.eventually("the node answers", func() bool { return b.route("GET", "/timeline", "").status == http.StatusOK })
	w.equal(b.stepTree(), "0>1*")
	w.equal(b.upload("/dev/shm/go", strings.NewReader("x")), http.StatusOK)
	w.eventually("it has its exit", func() bool { return len(b.listSteps()) == 3 })
	b.route("GET", "/timeline", "").want(w, http.StatusOK, `"stdout":"[redacted]\n"`)
}
