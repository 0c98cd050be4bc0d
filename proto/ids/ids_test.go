package ids

import (
	"strings"
	"testing"
)

func TestASandboxNamesItsRegion(t *testing.T) {
	for _, region := range []string{"a", "sjc", "eu1", strings.Repeat("z", 16)} {
		id := NewSandbox(region)
		if got, ok := BirthRegion(id); !ok || got != region || CheckRegion(region) != nil || id == NewSandbox(region) {
			t.Errorf("%s gave %q, %v", id, got, ok)
		}
	}
	for _, id := range []string{"", "sjc", Random(), "SJC" + Random(), "../" + Random(), NewSandbox("sjc") + "\n"} {
		if region, ok := BirthRegion(id); ok {
			t.Errorf("%q gave %q", id, region)
		}
	}
}

func TestNamesAreSafeInPathsAndSubjects(t *testing.T) {
	for _, name := range []string{"", "-a", "a.b", "a/b", "..", "a b", "*", ">", "A", "a\n", strings.Repeat("a", 64)} {
		if CheckName("node", name) == nil || CheckRegion(name) == nil {
			t.Errorf("%q was accepted", name)
		}
	}
	if err := CheckName("node", "sjc-node-1"); err != nil {
		t.Error(err)
	}
}
