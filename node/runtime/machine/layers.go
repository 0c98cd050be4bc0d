package machine

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
)

// A layer is a file of a snapshot that never changes, and whose name no other has. Snapshots
// and machines share layers by hard links.
const (
	// LayersDir, in a machine's directory, has links to those that it uses.
	LayersDir = "layers"

	// LayerSuffix ends a layer's name.
	LayerSuffix = ".layer"
	// While a layer is being fetched, files with these in its place say which of its blocks
	// have arrived, and which a machine waits for.
	ArrivedSuffix = ".arrived"
	WantedSuffix  = ".wanted"
)

// NewLayerID returns the part of a layer's name that no other has.
func NewLayerID() string {
	var id [16]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

// HasArrived reports whether a layer is complete, given the path of its file with ArrivedSuffix.
func HasArrived(path string) (bool, error) {
	arrived, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil // it is removed once the layer is complete
	}
	if err != nil {
		return false, err
	}
	return bytes.IndexByte(arrived, 0) < 0, nil
}
