package timelinepb

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/api"
)

// Format is the version of the entries, diffs and progress files that this build writes.
const Format = 1

const (
	// The newest AllKept steps keep their checkpoints, and every tenth does among the newest TenthsKept.
	AllKept    = 100
	TenthsKept = 1000
	// MaxInherited is the number of ancestors whose steps a fork's child has.
	MaxInherited = 32
)

// Thinned is why a step no longer has a checkpoint, once its Thinning does not keep that.
const Thinned = "it has been thinned out: the newest 100 steps keep their checkpoints, " +
	"as does every tenth of the newest 1,000, and every hundredth"

// New returns an empty timeline.
func New(key string) *Timeline { return &Timeline{Logs: []*Log{{Key: key}}} }

// Own returns the log that the sandbox adds to, or nil if there is no timeline.
func (t *Timeline) Own() *Log {
	if len(t.GetLogs()) == 0 {
		return nil
	}
	return t.Logs[len(t.Logs)-1]
}

// LastOf returns the highest number that the timeline can have from one of its logs.
func (t *Timeline) LastOf(log *Log) uint64 {
	if log == t.Own() {
		return math.MaxUint64
	}
	return log.Last
}

// KeyOf returns the key of the log that has a step, if any does.
func (t *Timeline) KeyOf(step uint64) string {
	for _, log := range t.GetLogs() {
		if step <= t.LastOf(log) {
			return log.Key
		}
	}
	return ""
}

// At returns a copy for a sandbox that goes on from a saved state.
func (t *Timeline) At(saved *Position) *Timeline {
	if t == nil {
		return nil
	}
	moved := proto.CloneOf(t)
	moved.Position = &Position{Head: saved.GetHead(), Latest: max(saved.GetLatest(), t.Position.GetLatest())}
	moved.Settled = false
	return moved
}

// Fork returns the timeline of a child that starts at a position. It shares the steps up to there, and
// adds its own under a new key.
func (t *Timeline) Fork(at *Position, key string) *Timeline {
	latest := at.GetLatest()
	var logs []*Log
	for _, log := range t.Logs {
		logs = append(logs, &Log{Key: log.Key, Last: min(t.LastOf(log), latest), Bytes: log.Bytes})
		if t.LastOf(log) >= latest {
			break
		}
	}
	logs = slices.Delete(logs, 0, max(0, len(logs)-MaxInherited))
	return &Timeline{
		Logs:     append(logs, &Log{Key: key}),
		Position: &Position{Head: at.GetHead(), Latest: latest},
		// The source's may reach past the numbers that the child is about to use.
		Thinning: &Thinning{
			AllFrom:    min(t.Thinning.GetAllFrom(), latest+1),
			TenthsFrom: min(t.Thinning.GetTenthsFrom(), latest+1),
		},
	}
}

// Keeps reports whether a step is one that keeps its checkpoint. Step 0 always is.
func (t *Thinning) Keeps(step uint64) bool {
	return step >= t.GetAllFrom() || step%10 == 0 && step >= t.GetTenthsFrom() || step%100 == 0
}

// After returns the thinning of a timeline that has come to have these steps, which are in order.
func (t *Thinning) After(steps []uint64) *Thinning {
	oldestOf := func(newest int) uint64 {
		if len(steps) <= newest {
			return 0
		}
		return steps[len(steps)-newest]
	}
	return &Thinning{
		AllFrom:    max(t.GetAllFrom(), oldestOf(AllKept)),
		TenthsFrom: max(t.GetTenthsFrom(), oldestOf(TenthsKept)),
	}
}

// A store lists each log and each checkpoint under an ID, as it does a snapshot, and discards it by that.
const (
	checkpointPrefix = "step-"
	logPrefix        = "steps-"
)

// CheckpointID names the snapshot that was taken after a step.
func CheckpointID(key string, step uint64) string {
	return checkpointPrefix + key + "-" + strconv.FormatUint(step, 10)
}

// ParseCheckpointID reports false for any other ID.
func ParseCheckpointID(id string) (key string, step uint64, ok bool) {
	return parse(id, checkpointPrefix)
}

// LogID names the steps of a log from one number on. From 0 on, that is the whole log.
func LogID(key string, from uint64) string {
	return logPrefix + key + "-" + strconv.FormatUint(from, 10)
}

// ParseLogID reports false for any other ID.
func ParseLogID(id string) (key string, from uint64, ok bool) { return parse(id, logPrefix) }

// KeyIn returns the key in the ID of a log or a checkpoint, and "" for any other ID.
func KeyIn(id string) string {
	if key, _, ok := ParseLogID(id); ok {
		return key
	}
	key, _, _ := ParseCheckpointID(id)
	return key
}

func parse(id, prefix string) (key string, number uint64, ok bool) {
	rest, ok := strings.CutPrefix(id, prefix)
	if !ok {
		return "", 0, false
	}
	key, digits, _ := strings.Cut(rest, "-")
	number, err := strconv.ParseUint(digits, 10, 64)
	if key == "" || err != nil {
		return "", 0, false
	}
	return key, number, true
}

// Public returns what users see of a step.
func (s *Shown) Public() api.TimelineStep {
	step := cmp.Or(s.Step, &Step{}).Public()
	step.Checkpoint, step.CheckpointNote, step.OnBranch = s.NoCheckpoint == "", s.NoCheckpoint, s.OnBranch
	return step
}
