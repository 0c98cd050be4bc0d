// Package bootdir keeps files that are not synced from outlasting a loss of power, which may leave
// them with holes or at an earlier state.
package bootdir

import (
	"bytes"
	"os"
	"path/filepath"
)

const bootIDFile = "/proc/sys/kernel/random/boot_id"

// Open returns a folder in dir for this boot of the host, and removes those of earlier ones.
func Open(dir string) (string, error) {
	id, err := os.ReadFile(bootIDFile)
	if err != nil {
		return "", err
	}
	folder := filepath.Join(dir, string(bytes.TrimSpace(id)))
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return "", err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	}
	for _, entry := range entries {
		if entry.Name() == filepath.Base(folder) {
			continue
		}
		if err := os.RemoveAll(filepath.Join(dir, entry.Name())); err != nil {
			return "", err
		}
	}
	return folder, nil
}
