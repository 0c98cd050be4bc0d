// Package nodepb is what passes between a region's schedulers and its nodes,
// and between gateways and nodes.
package nodepb

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"hash/fnv"
	"slices"
	"strconv"
	"strings"
	"time"

	"skerry.dev/skerry/proto/directorypb"
)

const (
	// Format is the version of the messages that a node of this build stores.
	Format = 1

	// PlaceWait is the longest that a node delays its answer to a Place or a Job.
	PlaceWait = 200 * time.Millisecond
	// DeliverWait is how long a webhook's receiver has to accept an event.
	DeliverWait = 10 * time.Second

	// ReportInterval is how often a node gossips its Report, unless its region is large.
	ReportInterval = 500 * time.Millisecond
	// reportsPerSecond is all that a scheduler gets from nodes that have no news.
	reportsPerSecond = 1000
	// maxReportInterval is reached in a region of 10,000 nodes.
	maxReportInterval = 10 * time.Second

	// RestartWait is how long a node that has said that it is stopping is waited for.
	RestartWait = 30 * time.Second
)

// Headers of a request that a gateway forwards to a node, and of the answer.
const (
	HeaderSandbox = "Skerry-Sandbox"
	HeaderEpoch   = "Skerry-Epoch"
	// HeaderTokens has the sandbox's own tokens, with spaces between them, for its timeline to mask. It
	// never reaches the guest.
	HeaderTokens = "Skerry-Masked-Tokens"
	// HeaderGone marks the node's own answer that it has no such sandbox. The
	// request has then not been acted on.
	HeaderGone = "Skerry-Gone"
)

// Values of HeaderGone.
const (
	GoneEnded  = "ended"
	GonePaused = "paused"
	// GoneFenced is for a durable copy without a lease.
	GoneFenced = "fenced"
)

// The runtimes.
const (
	Firecracker = "firecracker"
	GVisor      = "gvisor"
)

// Describe is for messages to users.
func (p *Platform) Describe() string {
	return fmt.Sprintf("%s %s on %s", p.GetRuntime(), p.GetVersion(), p.describeCPU())
}

func (p *Platform) describeCPU() string {
	if len(p.GetCpuFeatures()) == 0 {
		return p.GetCpu()
	}
	return fmt.Sprintf("%s (KVM's CPU features %.4x)", p.Cpu, sha256.Sum256(p.CpuFeatures))
}

// Describe is for messages to users.
func (n *Needs) Describe() string {
	p := n.GetPlatform()
	parts := []string{p.GetRuntime(), p.GetVersion()}
	if p.GetCpu() != "" {
		parts = append(parts, "on", p.describeCPU())
	}
	parts = append(parts, "with the images", n.GetImages().GetRoot(), n.GetImages().GetGuest())
	return strings.Join(strings.Fields(strings.Join(parts, " ")), " ")
}

// Needs is what a node must have to restore the snapshot.
func (s *Snapshot) Needs() *Needs { return &Needs{Platform: s.GetPlatform(), Images: s.GetImages()} }

// MetBy reports whether a node has all that is needed.
func (n *Needs) MetBy(r *Report) bool {
	p, images := n.GetPlatform(), n.GetImages()
	return r.Platform.Suits(p) && among(p.GetVersion(), r.Versions...) &&
		among(images.GetRoot(), r.Images...) && among(images.GetGuest(), r.Images...)
}

// Suits reports whether a host has the kind of runtime and the CPU that a snapshot needs.
func (p *Platform) Suits(needed *Platform) bool {
	// Only the bits that both know are compared, since a later release may know more.
	has, wanted := p.GetCpuFeatures(), needed.GetCpuFeatures()
	for i := range min(len(has), len(wanted)) {
		if wanted[i]&^has[i] != 0 {
			return false
		}
	}
	return among(needed.GetRuntime(), p.GetRuntime()) && among(needed.GetCpu(), p.GetCpu())
}

func among(want string, has ...string) bool { return want == "" || slices.Contains(has, want) }

// CostMB is what a new copy of a snapshot takes from a node's free memory. An isolate is on the disk,
// and the node measures the worker that runs it as it does its own processes.
func CostMB(memoryMB int64, spec *directorypb.MachineSpec, reserveMB int64) int64 {
	if spec.IsIsolate() {
		return 0
	}
	return max(memoryMB, min(reserveMB, int64(spec.GetMemoryMb())))
}

// PingPath is answered by a node itself, when a request names no sandbox.
const PingPath = "/ping"

// Where a node of another region takes up an Offer, whose ticket is in HeaderTicket.
const (
	ParcelPath   = "/parcel"
	ChunksPath   = "/chunks"
	HeaderTicket = "Skerry-Ticket"
	// ImageQuery asks for the image of the snapshot on offer.
	ImageQuery = "image"
)

// Subject is where a node takes its commands.
func Subject(node string) string { return "skerry.v1.node." + node }

// Fingerprint stands for one placed sandbox. A scheduler and a node compare the
// sums of theirs, and exchange whole lists only when those differ.
func Fingerprint(sandboxID string, epoch uint64) uint64 {
	h := fnv.New64a()
	h.Write(strconv.AppendUint(nil, epoch, 10))
	h.Write([]byte("/" + sandboxID))
	return h.Sum64()
}

// PoolKey returns the key of the place's template in a node's pool and in its Report.
func (p *Place) PoolKey() string {
	return cmp.Or(p.GetBuilt().GetTemplate().GetId(), p.GetTemplateId())
}

// Spec returns what the place starts, or nil for one of the operator's machines, which is in the node's catalogue.
func (p *Place) Spec() *directorypb.MachineSpec {
	return cmp.Or(p.GetFrom().GetSpec(), p.GetBuilt().GetTemplate().GetSpec())
}

// MaxIsolates is how many a node takes. Its inventory has to fit in one message.
const MaxIsolates = 25_000

// MaxQueued is how long a build may wait for its turn.
const MaxQueued = 24 * time.Hour

// BuildSlots returns how many builds run at once on a node with so many CPUs.
func BuildSlots(cpus int) int { return max(2, cpus/4) }

// RefOf returns where the store has an image.
func RefOf(image *directorypb.Image) *StoredRef {
	return &StoredRef{Tenant: image.GetTenant(), Id: image.GetId()}
}

// ReportIntervalAmong returns how often a node reports, in a region of so many members.
func ReportIntervalAmong(members int) time.Duration {
	return boundInterval(time.Duration(members) * time.Second / reportsPerSecond)
}

// Interval returns the longest until the node's next report.
func (r *Report) Interval() time.Duration {
	return boundInterval(time.Duration(r.GetIntervalMs()) * time.Millisecond)
}

func boundInterval(d time.Duration) time.Duration {
	return min(max(d, ReportInterval), maxReportInterval)
}
