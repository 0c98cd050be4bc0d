package state

import (
	"fmt"
	"slices"
	"testing"

	"skerry.dev/skerry/proto/schedulerpb"
)

func TestAFilterFindsEachMatchOnceAcrossScans(t *testing.T) {
	s := New()
	var want []string
	for i := range 3*maxScanned + 5 {
		sandbox := &Sandbox{Id: fmt.Sprintf("%05d", i), Tenant: "t", StartedUnixMs: int64(1 + i/7), TemplateId: "other"}
		if edge := i % maxScanned; edge < 6 || edge > maxScanned-6 {
			sandbox.TemplateId, want = "wanted", append(want, sandbox.Id)
		}
		s.add(sandbox)
	}
	for _, ascending := range []bool{true, false} {
		var got []string
		for _, found := range s.List(&schedulerpb.ListRequest{Tenant: "t", TemplateId: "wanted", Limit: 100,
			Ascending: ascending}, func(*Sandbox) bool { return true }) {
			got = append(got, found.Id)
		}
		if !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
		slices.Reverse(want)
	}
}
