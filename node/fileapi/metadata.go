package fileapi

import (
	"net/http"
	"strings"
)

const (
	metadataHeaderPrefix = "X-Metadata-"
	// MetadataAttrPrefix starts the extended attributes in which a guest keeps a file's metadata.
	MetadataAttrPrefix = "user.e2b."
	// MaxMetadataSize and maxMetadataKeySize keep a file's metadata within what ext4 can store.
	MaxMetadataSize    = 4096
	maxMetadataKeySize = 255 - len(MetadataAttrPrefix)
)

// parseMetadata returns the metadata that an upload's headers set.
func parseMetadata(header http.Header) (map[string]string, error) {
	metadata := make(map[string]string)
	size := 0
	for name := range header {
		key, ok := strings.CutPrefix(name, metadataHeaderPrefix)
		if !ok {
			continue
		}
		value := header.Get(name)
		if key == "" || len(key) > maxMetadataKeySize {
			return nil, Invalid("a metadata key has from 1 to %d characters", maxMetadataKeySize)
		}
		if strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' }) {
			return nil, Invalid("the value of %s must be printable ASCII", name)
		}
		size += len(MetadataAttrPrefix) + len(key) + len(value)
		if size > MaxMetadataSize {
			return nil, Invalid("a file has at most %d bytes of metadata", MaxMetadataSize)
		}
		metadata[strings.ToLower(key)] = value
	}
	return metadata, nil
}
