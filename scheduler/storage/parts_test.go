package storage

import (
	"testing"

	"skerry.dev/skerry/proto/nodepb"
)

func TestNoPartMakesUpForAFeatureOfTheCPU(t *testing.T) {
	needs := machineOf(&nodepb.Needs{Platform: &nodepb.Platform{Version: "old", CpuFeatures: []byte{3}}})
	for features, want := range map[byte]bool{1: false, 3: true} {
		node := &nodepb.Report{Platform: &nodepb.Platform{Version: "new", CpuFeatures: []byte{features}}}
		if got := needs.MetBy(node); got != want {
			t.Errorf("with the features %b, got %v", features, got)
		}
	}
}
