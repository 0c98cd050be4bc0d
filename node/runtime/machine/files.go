package machine

import (
	"os"
	"path/filepath"
)

// PlainFiles is Runtime.Files for a snapshot in which no file lies over another.
func PlainFiles(dir string) (map[string][]string, error) {
	entries, err := os.ReadDir(dir)
	files := map[string][]string{}
	for _, entry := range entries {
		files[entry.Name()] = []string{filepath.Join(dir, entry.Name())}
	}
	return files, err
}
