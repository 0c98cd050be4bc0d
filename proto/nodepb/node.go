// Package nodepb is what passes between a region's schedulers and its nodes,
// and between gateways and nodes.
package nodepb

import (
	"fmt"
	"hash/fnv"
	"strconv"
	"time"
)

const (
	// Format is the version of the messages that a node of this build stores.
	Format = 1

	// PlaceWait is the longest that a node holds back its answer to a Place.
	PlaceWait = 200 * time.Millisecond

	// ReportInterval is how often a node gossips its Report.
	ReportInterval = 500 * time.Millisecond
)

// Headers of a request that a gateway forwards to a node, and of the answer.
const (
	HeaderSandbox = "Skerry-Sandbox"
	HeaderEpoch   = "Skerry-Epoch"
	// HeaderGone marks the node's own answer that it has no such sandbox.
	HeaderGone = "Skerry-Gone"
)

// The runtimes.
const (
	Firecracker = "firecracker"
	GVisor      = "gvisor"
)

// Describe is for messages to users.
func (p *Platform) Describe() string {
	return fmt.Sprintf("%s %s on %s", p.GetRuntime(), p.GetVersion(), p.GetCpu())
}

// PingPath is answered by a node itself, when a request names no sandbox.
const PingPath = "/ping"

// Subject is where a node takes its commands.
func Subject(node string) string { return "skerry.v1.node." + node }

// Fingerprint stands for one placed sandbox, or with epoch 0 for a snapshot. A
// scheduler and a node compare the sums of theirs, and exchange whole lists only
// when those differ.
func Fingerprint(sandboxID string, epoch uint64) uint64 {
	h := fnv.New64a()
	h.Write(strconv.AppendUint(nil, epoch, 10))
	h.Write([]byte("/" + sandboxID))
	return h.Sum64()
}
