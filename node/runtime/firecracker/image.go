package firecracker

import (
	"fmt"
	"os"
	"path/filepath"
)

// imageDrive names the drive of one of the root image's layers, and its file in the jail.
func imageDrive(place int) string {
	if place == 0 {
		return imageFile
	}
	return fmt.Sprint(imageFile, place)
}

// imageFiles returns the paths of a root image's layers, by their names in the jail.
func imageFiles(rootImage string) (map[string]string, error) {
	info, err := os.Stat(rootImage)
	if err != nil || !info.IsDir() {
		return map[string]string{imageFile: rootImage}, err
	}
	entries, err := os.ReadDir(rootImage)
	files := map[string]string{}
	for place, entry := range entries {
		files[imageDrive(place)] = filepath.Join(rootImage, entry.Name())
	}
	return files, err
}
