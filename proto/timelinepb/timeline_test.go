package timelinepb

import (
	"testing"

	"skerry.dev/skerry/proto/stored/storedtest"
)

func upTo(last uint64) (steps []uint64) {
	for step := range last + 1 {
		steps = append(steps, step)
	}
	return steps
}

func kept(thinning *Thinning, steps []uint64) (count int) {
	for _, step := range steps {
		if thinning.Keeps(step) {
			count++
		}
	}
	return count
}

func TestThinning(t *testing.T) {
	var none *Thinning
	for last, want := range map[uint64]int{99: 100, 100: 101, 101: 101, 1000: 191, 5000: 231} {
		storedtest.Equal(t, kept(none.After(upTo(last)), upTo(last)), want)
	}
	afterLoss := append(upTo(7), 1001, 1002)
	storedtest.Equal(t, kept(none.After(afterLoss), afterLoss), len(afterLoss))
	// A store that has lost steps brings back no checkpoint that has been collected.
	storedtest.Equal(t, none.After(upTo(500)).After(upTo(3)).Keeps(3), false)
}

func TestAForkSharesTheStepsUpToItsStart(t *testing.T) {
	source := storedtest.Parse[Timeline](t, `logs {key: "a" last: 5 bytes: 1} logs {key: "b" bytes: 2}
		thinning {all_from: 400} position {head: 499 latest: 500}`)
	child := source.Fork(&Position{Head: 20, Latest: 20}, "c")
	storedtest.Holds(t, child, `logs {key: "a" last: 5 bytes: 1} logs {key: "b" last: 20 bytes: 2} logs {key: "c"}
		position {head: 20 latest: 20} thinning {all_from: 21}`)
	for step, key := range map[uint64]string{0: "a", 5: "a", 6: "b", 20: "b", 21: "c"} {
		storedtest.Equal(t, child.KeyOf(step), key)
	}
	storedtest.Holds(t, child.Fork(&Position{}, "d"),
		`logs {key: "a" bytes: 1} logs {key: "d"} position {} thinning {all_from: 1}`)

	for step := range uint64(100) {
		child = child.Fork(&Position{Latest: 21 + step}, "next")
	}
	storedtest.Equal(t, len(child.Logs), MaxInherited+1)
}

func TestIDs(t *testing.T) {
	for id, key := range map[string]string{
		CheckpointID("k", 12): "k", LogID("k", 0): "k", "step-k": "", "step--1": "", "steps-k-x": "", "shutdown-k-1": "",
	} {
		storedtest.Equal(t, KeyIn(id), key)
	}
	_, _, isCheckpoint := ParseCheckpointID(LogID("k", 1))
	storedtest.Equal(t, isCheckpoint, false)
}
