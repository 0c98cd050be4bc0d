//go:build stockhost

package stockhost

import (
	"encoding/json"
	"fmt"
	"path"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
)

const signIn = ". <(sudo cat /var/lib/skerry/env)\n"

func (h *host) skerry(args string) string {
	h.Helper()
	return h.sh(signIn + "skerry " + args)
}

// awaitSkerry uses nothing that release 33eca20 lacks.
func (h *host) awaitSkerry() {
	h.Helper()
	h.sh("for try in $(seq 600); do sudo test -e /var/lib/skerry/env && break; sleep 1; done\n" + signIn +
		`for try in $(seq 300); do skerry status --json | grep '"base": [1-9]' && exit; sleep 2; done; skerry status; false`)
}

func (h *host) node() api.NodeStatus {
	h.Helper()
	var regions []api.RegionStatus
	h.check(json.Unmarshal([]byte(h.skerry("status --json")), &regions))
	return regions[0].Nodes[0]
}

func (h *host) runtime() string {
	if h.microVMs {
		return nodepb.Firecracker
	}
	return nodepb.GVisor
}

// group returns the cgroup of the node's sandboxes, and fails unless it is the only one and matches pattern.
func (h *host) group(pattern string) string {
	h.Helper()
	found := h.sh(`find /sys/fs/cgroup -name 'skerry-*' ! -name '*.scope' ! -name '*.service' -printf '/%P\n'`)
	if ok, _ := path.Match(pattern, found); !ok {
		h.Fatalf("the sandboxes are in %q, and not in %s", found, pattern)
	}
	return "/sys/fs/cgroup" + found
}

// A sandbox has a process that runs, and a word in its memory.
type sandbox struct {
	h  *host
	id string
}

func (h *host) create(word string) sandbox {
	h.Helper()
	s := sandbox{h, h.sh(signIn + "skerry sandbox create --template base --timeout 24h 2>/dev/null")}
	s.sh("setsid sleep 1d </dev/null >/dev/null 2>&1 &")
	s.remember(word)
	return s
}

func (s sandbox) sh(script string) string {
	s.h.Helper()
	return s.h.skerry(fmt.Sprintf("sandbox exec %s sh -c '%s'", s.id, script))
}

func (s sandbox) remember(word string) { s.sh("echo " + word + " >/dev/shm/word") }

func (s sandbox) recall(word string) {
	s.h.Helper()
	s.h.equal(s.sh("cat /dev/shm/word; pgrep --count sleep"), word+"\n1")
}

func (s sandbox) pause()  { s.h.skerry("sandbox pause " + s.id) }
func (s sandbox) resume() { s.h.skerry("sandbox resume --timeout 24h " + s.id) }

// refusal returns why a call fails.
func (s sandbox) refusal() string {
	s.h.Helper()
	return s.h.sh(signIn + "! skerry sandbox exec " + s.id + " true")
}
