//go:build e2e

package e2e

import (
	"bufio"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"
)

const witnessPort = 7777

// canary reports to the witness for as long as its sandbox runs. Each report is a new
// random name, with that of the last which was acknowledged. So a sandbox's reports make a
// tree, in which going back to a checkpoint starts a branch.
var canary = fmt.Sprintf(`
import os, socket, threading, time
def report(parent="root", me=os.environ["E2B_SANDBOX_ID"]):
    while True:
        try:
            with socket.create_connection((%q, %d)) as witness:
                while True:
                    name = os.urandom(8).hex()
                    witness.sendall(f"{me} {name} {parent}\n".encode())
                    if not witness.recv(1):
                        break
                    parent = name
                    time.sleep(0.2)
        except OSError:
            pass
        time.sleep(0.2)
threading.Thread(target=report, daemon=True).start()
`, otherAddr, witnessPort)

// A witness is outside the deployment, and sees when two copies of a sandbox send.
type witness struct {
	mu       sync.Mutex
	lineages map[string]*lineage
	twins    []string
}

type lineage struct {
	parents map[string]string
	latest  string
	heard   time.Time
	reports int
}

func newWitness(n *internet) *witness {
	w := &witness{lineages: map[string]*lineage{}}
	n.serveTCP(witnessPort, func(conn net.Conn) {
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			w.hear(lines.Text())
			_, _ = conn.Write([]byte("."))
		}
	})
	return w
}

// hear takes a report. One that goes on from a branch that has been left is from a stale copy.
func (w *witness) hear(report string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var id, name, parent string
	if _, err := fmt.Sscan(report, &id, &name, &parent); err != nil {
		return // cut short
	}
	l := w.lineages[id]
	if l == nil {
		l = &lineage{parents: map[string]string{}, latest: "root"}
		w.lineages[id] = l
	}
	ancestor := l.latest
	for ancestor != parent && ancestor != "" {
		ancestor = l.parents[ancestor]
	}
	if ancestor == "" {
		w.twins = append(w.twins, fmt.Sprintf("%s: two copies of %s have sent", time.Now().Format(time.StampMilli), id))
	}
	l.parents[name], l.latest, l.heard, l.reports = parent, name, time.Now(), l.reports+1
}

// of returns how often a sandbox has reported, and when it last did.
func (w *witness) of(id string) (reports int, heard time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if l := w.lineages[id]; l != nil {
		return l.reports, l.heard
	}
	return 0, heard
}

func (w *witness) sightings() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.Join(w.twins[:min(len(w.twins), 5)], "\n")
}

func TestWitness(t *testing.T) {
	for reports, wantTwins := range map[string]bool{
		"a root,b a,c b":             false,
		"a root,b a,c b,d a,e d":     false, // it went back to a
		"a root,b a,c a,d c":         false, // b was not acknowledged
		"a root,b a,c b,d a,e c":     true,
		"a root,b a,c a,d c,e b,f d": true,
	} {
		w := &witness{lineages: map[string]*lineage{}}
		for report := range strings.SplitSeq(reports, ",") {
			w.hear("id " + report)
		}
		if (w.sightings() != "") != wantTwins {
			t.Errorf("%s: %q", reports, w.sightings())
		}
	}
}
