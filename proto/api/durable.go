package api

import (
	"fmt"
	"strings"
	"time"
)

// The bounds of skerry.durable.
const (
	MinCheckpointInterval = time.Second
	MaxCheckpointInterval = 24 * time.Hour
)

// CheckpointInterval reads skerry.durable. It is zero for an ordinary sandbox.
func CheckpointInterval(metadata map[string]string) (time.Duration, error) {
	text, ok := metadata[MetadataDurable]
	if !ok {
		return 0, nil
	}
	interval, err := time.ParseDuration(strings.ToLower(strings.TrimSpace(text)))
	if err != nil || interval < MinCheckpointInterval || interval > MaxCheckpointInterval {
		return 0, fmt.Errorf("%s is the time between checkpoints, from 1s to 24h, such as 10s or 5m; %.40q is not",
			MetadataDurable, text)
	}
	return interval, nil
}

// HeaderRewoundTo marks the answer to a call that has not run, since its sandbox has gone back
// in time. It has the time of the state.
const HeaderRewoundTo = "Skerry-Rewound-To"

// IsRewindQuiet reads skerry.rewind. It is true if no call is to fail when the sandbox has gone back in time.
func IsRewindQuiet(metadata map[string]string) (bool, error) {
	text, ok := metadata[MetadataRewind]
	if ok && !strings.EqualFold(strings.TrimSpace(text), "quiet") {
		return false, fmt.Errorf("%s can only be quiet, not %.40q; leave it out to be told of a rewind", MetadataRewind, text)
	}
	return ok, nil
}

// RegionsOf reads skerry.regions.
func RegionsOf(metadata map[string]string) (names []string, limited bool) {
	list, limited := metadata[MetadataRegions]
	if !limited {
		return nil, false
	}
	for name := range strings.SplitSeq(list, ",") {
		names = append(names, RegionName(name))
	}
	return names, true
}

// RegionName returns a region's name as a user may have written it, cleaned.
func RegionName(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

// Values of Durability.Survives.
const (
	SurvivesRegion = "region"
	SurvivesNode   = "node"
)

// Durability is how well a durable sandbox is protected now.
type Durability struct {
	IntervalSeconds float64 `json:"intervalSeconds"`
	// Survives is the largest loss that it would come back from.
	Survives string `json:"survives"`
	Standby  string `json:"standby,omitempty"`
	// Note says why it has no standby, or why that is behind.
	Note string `json:"note,omitempty"`
	// Checkpoint is what it would come back from.
	Checkpoint           *Checkpoint `json:"checkpoint,omitempty"`
	CheckpointAgeSeconds float64     `json:"checkpointAgeSeconds"`
	// Unchanged says that it had not run since that, when a checkpoint was last due.
	Unchanged bool `json:"unchanged"`
	// RestoredFrom is the latest checkpoint that it has come back from.
	RestoredFrom *Checkpoint `json:"restoredFrom,omitempty"`
}

// A Checkpoint is a durable sandbox as it was at one moment.
type Checkpoint struct {
	ID      string    `json:"id"`
	TakenAt time.Time `json:"takenAt"`
}

// Values of Event.Type. After all but the first, the sandbox went back to a checkpoint.
const (
	EventMoved      = "moved"
	EventRegionLost = "region-lost"
	EventNodeLost   = "node-lost"
	EventCrashed    = "crashed"
)

// An Event is an entry of GET /sandboxes/{id}/events.
type Event struct {
	Type string    `json:"type"`
	Time time.Time `json:"time"`
	// From is the region or node that it left, and Region is where it went on.
	From       string      `json:"from"`
	Region     string      `json:"region"`
	Checkpoint *Checkpoint `json:"checkpoint,omitempty"`
	Detail     string      `json:"detail,omitempty"`
}

// Migrate is the body of a migrate.
type Migrate struct {
	Region string `json:"region"`
}

// Failover is the body of POST /admin/failover.
type Failover struct {
	// Regions are to be taken as down. If it is empty, all that do not answer are.
	Regions []string `json:"regions,omitempty"`
	Force   bool     `json:"force"`
}

// FailedOver is the answer to a Failover.
type FailedOver struct {
	Lost []string `json:"lost"`
	// Taken counts the sandboxes that each other region has taken over.
	Taken map[string]uint32 `json:"taken"`
}

// Values of Fault.Kind.
const (
	FaultRegionLoss      = "region-loss"
	FaultRegionPartition = "region-partition"
	FaultLeaderLoss      = "leader-loss"
	FaultNodeLoss        = "node-loss"
	FaultGatewayLoss     = "gateway-loss"
	FaultEvacuate        = "evacuate"
)

// MaxFaultSeconds bounds a Fault.
const MaxFaultSeconds = 600

// A Fault is the body of POST /admin/faults. It undoes itself after Seconds.
type Fault struct {
	Kind    string `json:"kind"`
	Region  string `json:"region,omitempty"`
	Node    string `json:"node,omitempty"`
	Seconds int    `json:"seconds"`
	DryRun  bool   `json:"dryRun,omitempty"`
}

// FaultPlan answers a Fault.
type FaultPlan struct {
	// Processes are those that the fault is injected into.
	Processes []string `json:"processes"`
	// Sandboxes counts those that are in the region, or on the node, and Durable the region's durable ones.
	Sandboxes uint32 `json:"sandboxes"`
	Durable   uint32 `json:"durable"`
	// DevDir is set if the deployment is a `skerry dev`.
	DevDir string `json:"devDir,omitempty"`
}
