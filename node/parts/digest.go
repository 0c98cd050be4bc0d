package parts

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"

	"skerry.dev/skerry/proto/parts"
)

// hashStep is how much is hashed between two looks at the context.
const hashStep = 16 << 20

// digestOf is stored in regions' records, so it must never change.
func digestOf(ctx context.Context, files map[string]string) ([]byte, error) {
	sum := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := hashFile(ctx, sum, name, files[name]); err != nil {
			return nil, err
		}
	}
	return sum.Sum(nil), nil
}

func hashFile(ctx context.Context, sum io.Writer, name, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	fmt.Fprintf(sum, "%d %s %d\n", len(name), name, info.Size())
	for left := info.Size(); left > 0; left -= hashStep {
		if err := ctx.Err(); err != nil {
			return err
		}
		if _, err := io.CopyN(sum, f, min(left, hashStep)); err != nil {
			return err
		}
	}
	return nil
}

// digests is a folder that saves hashing an image after each start. A wrong entry costs
// only that, since it says what to look for in the store, and never what to write there.
type digests string

func (d digests) path(key parts.Key) string {
	return filepath.Join(string(d), fmt.Sprintf("%.10x", sha256.Sum256([]byte(key.String()))))
}

// get returns nil if the digest is not known.
func (d digests) get(key parts.Key) []byte {
	digest, err := os.ReadFile(d.path(key))
	if err != nil || len(digest) != sha256.Size {
		return nil
	}
	return digest
}

func (d digests) set(key parts.Key, digest []byte) error {
	return renameio.WriteFile(d.path(key), digest, 0o600)
}
