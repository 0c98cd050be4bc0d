package instance

import (
	"os"
	"path/filepath"
	"testing"
)

// Or a node that starts would take the other's sandboxes for its own leftovers, and end them.
func TestTwoDirectoriesAtOnePathHaveTwoCgroups(t *testing.T) {
	dir, names := filepath.Join(t.TempDir(), "node"), map[string]bool{}
	for _, aside := range []string{"-1", "-2"} {
		if err := os.Mkdir(dir, 0o700); err != nil {
			t.Fatal(err)
		}
		for range 2 {
			name, err := groupName(dir)
			names[name] = true
			if err != nil {
				t.Fatal(err)
			}
		}
		if err := os.Rename(dir, dir+aside); err != nil {
			t.Fatal(err)
		}
	}
	if len(names) != 2 {
		t.Error(names)
	}
}
