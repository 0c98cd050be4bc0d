package instance

import (
	"os"
	"path/filepath"
)

// HasMachines reports whether the node in dir may have sandboxes.
func HasMachines(dir string) bool {
	entries, _ := os.ReadDir(filepath.Join(dir, machinesDir)) // a host with no node has no such folder
	return len(entries) > 0
}
