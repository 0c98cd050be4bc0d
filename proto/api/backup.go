package api

import "time"

// Backup describes a file that `skerry backup` has made.
type Backup struct {
	Format  uint32       `json:"format"`
	TakenAt time.Time    `json:"takenAt"`
	Parts   []BackupPart `json:"parts"`
	// Missing says why regions were left out, by their names.
	Missing map[string]string `json:"missing,omitempty"`
}

// BackupPart is the state of the federation, or of one region.
type BackupPart struct {
	// Region is empty for the federation.
	Region string `json:"region,omitempty"`
	// Source is the scheduler that it was taken from.
	Source string `json:"source"`
	Bytes  int64  `json:"bytes"`
	// Counts are by kinds such as "keys".
	Counts map[string]uint64 `json:"counts"`
}

// ProblemHeld is the problem that a region reports while it, or the federation, is quarantined.
const ProblemHeld = "a restore or a recovery waits for `skerry restore finish`"

// What a restore can do to something.
const (
	// EffectReturns means that it is there again.
	EffectReturns = "returns"
	// EffectReverts means that it is as it was, and what it had become since is lost.
	EffectReverts = "reverts"
	// EffectDestroyed means that it exists, and is destroyed.
	EffectDestroyed = "destroyed"
	// EffectGone means that the backup has it, and it cannot come back.
	EffectGone = "gone"
	// EffectNoted means that nothing happens to it, but that the operator should know.
	EffectNoted = "noted"
)

// An Effect is what a restore does to one thing.
type Effect struct {
	// Region is empty for the federation.
	Region string `json:"region,omitempty"`
	Action string `json:"action"`
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Why    string `json:"why,omitempty"`
}

// Costs reports whether something is lost by it, so that an operator has to agree.
func (e Effect) Costs() bool { return e.Action != EffectReturns && e.Action != EffectNoted }

// Restoration is what a step of a restore has done or, in a dry run, would do.
type Restoration struct {
	Effects []Effect `json:"effects"`
	// Held names what was waiting for a restore to be finished: "the federation", or "region NAME".
	Held []string `json:"held,omitempty"`
	// Doubts say what could not be asked. More may then be lost than the effects say.
	Doubts []string `json:"doubts,omitempty"`
}

// RestoreOptions choose what is restored. If neither the federation nor a region is named, all is.
type RestoreOptions struct {
	Federation bool
	Regions    []string
	// RevokedKeys also brings back the API keys that have been revoked since.
	RevokedKeys bool
	// Hold keeps the regions from serving until the restore is finished, so that their stores can be filled first.
	Hold   bool
	DryRun bool
}

// FinishRestore ends the quarantine that a restore or a recovery has left.
type FinishRestore struct {
	DryRun bool `json:"dryRun,omitempty"`
	// Partial goes on in spite of doubts.
	Partial bool `json:"partial,omitempty"`
}
