package schedulerpb

import (
	"fmt"
	"testing"
)

func TestALongLineKeepsItsFounderAndItsLatest(t *testing.T) {
	s := &Sandbox{Id: "0"}
	for i := 1; i <= 100; i++ {
		s = &Sandbox{Id: fmt.Sprint(i), Ancestors: s.Lineage()}
	}
	line := s.Ancestors
	if len(line) != maxAncestors || line[0] != "0" || line[1] != "85" || line[maxAncestors-1] != "99" {
		t.Errorf("got %v", line)
	}
}
