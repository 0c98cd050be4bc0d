package nodepb

import "testing"

func TestASnapshotNeedsAHostWithAllItsCPUFeatures(t *testing.T) {
	on := func(features []byte) *Platform {
		return &Platform{Runtime: Firecracker, Cpu: "one-model", CpuFeatures: features}
	}
	for _, test := range []struct {
		name           string
		snapshot, host []byte
		want           bool
	}{
		{"the same", []byte{1, 6}, []byte{1, 6}, true},
		{"newer microcode", []byte{1, 6}, []byte{1, 7}, true},
		{"older microcode", []byte{1, 7}, []byte{1, 6}, false},
		{"one more and one less", []byte{1, 6}, []byte{3, 4}, false},
		{"a snapshot of release 33eca20", nil, []byte{1, 6}, true},
		{"a node of release 33eca20", []byte{1, 6}, nil, true},
		{"a snapshot of a later release", []byte{1, 6, 9}, []byte{1, 6}, true},
	} {
		needs, host := &Needs{Platform: on(test.snapshot)}, on(test.host)
		if got := needs.MetBy(&Report{Platform: host}); got != test.want {
			t.Errorf("%s: got %v", test.name, got)
		}
		// A node's snapshot of a template is named by this, and has to be made again.
		if !test.want && needs.Platform.Describe() == host.Describe() {
			t.Errorf("%s: both are described as %s", test.name, host.Describe())
		}
	}
}
