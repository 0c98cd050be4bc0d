package setup

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/klauspost/compress/zstd"

	"skerry.dev/skerry/tools/cli/progress"
	"skerry.dev/skerry/tools/server/assets"
)

const maxWindowBytes = 128 << 20

// importBundle changes nothing until it has checked the whole bundle. Parts that the
// bundle lacks, and those that it only repeats, stay as they are.
func (j *job) importBundle(ctx context.Context) error {
	f, err := os.Open(j.Bundle)
	if err != nil {
		return errors.Unwrap(err) // the caller names the file
	}
	defer f.Close()
	unpacker, err := zstd.NewReader(f, zstd.WithDecoderMaxWindow(maxWindowBytes))
	if err != nil {
		return err
	}
	defer unpacker.Close()
	stream := interruptible{ctx, unpacker}
	entries := tar.NewReader(stream)
	m, err := readManifest(entries)
	if err != nil {
		return err
	}

	j.say("Reading %s", j.Bundle)
	line := progress.Start(j.Progress, "unpacking")
	defer line.Stop()
	staged, err := j.stageChanged(ctx, m)
	if err != nil {
		return err
	}
	var total, needed int64
	for _, file := range m.Files {
		total += file.Size
		if staged[file.Part] != "" {
			needed += file.Size
		}
	}
	if err := j.assetDir.checkSpace(needed); err != nil {
		return err
	}
	line.Expect(total)

	for _, file := range m.Files {
		if err := expectEntry(entries, file); err != nil {
			return damaged(err)
		}
		if err := unpackFile(file, io.TeeReader(entries, line), staged[file.Part]); err != nil {
			return err
		}
	}
	// Zstandard's own checksum, which covers the manifest too, comes last.
	if _, err := io.Copy(io.Discard, io.LimitReader(stream, maxManifestBytes)); err != nil {
		return damaged(err)
	}
	return j.commitAll(staged)
}

// stageChanged returns an empty folder for each part of the bundle that differs from the installed one.
func (j *job) stageChanged(ctx context.Context, m *manifest) (map[assets.Part]string, error) {
	staged := map[assets.Part]string{}
	for _, file := range m.Files {
		if staged[file.Part] != "" || j.has(ctx, file) {
			continue
		}
		if err := j.mayReplace(file.Part); err != nil {
			return nil, err
		}
		dir, err := j.assetDir.stage()
		if err != nil {
			return nil, err
		}
		staged[file.Part] = dir
	}
	return staged, nil
}

// expectEntry moves to the archive's next entry, which has to be the file that the manifest lists.
func expectEntry(entries *tar.Reader, file bundledFile) error {
	header, err := entries.Next()
	if err != nil {
		return err
	}
	if header.Name != file.path() || header.Typeflag != tar.TypeReg || header.Size != file.Size {
		return fmt.Errorf("it has %.100q in place of the file %s", header.Name, file.path())
	}
	return nil
}

// commitAll commits no part unless all are whole.
func (j *job) commitAll(staged map[assets.Part]string) error {
	parts := slices.DeleteFunc(slices.Clone(assets.Parts), func(part assets.Part) bool { return staged[part] == "" })
	for _, part := range parts {
		if err := checkWhole(part, staged[part]); err != nil {
			return err
		}
	}
	for _, part := range parts {
		if err := j.commit(part, staged[part]); err != nil {
			return err
		}
	}
	return nil
}

// has reports whether a file with the same contents is installed.
func (j *job) has(ctx context.Context, file bundledFile) bool {
	f, err := os.Open(j.Lib.File(file.Part, file.Name))
	if err != nil {
		return false
	}
	defer f.Close()
	sum, err := hashFile(ctx, f)
	return err == nil && sum == file.SHA256
}

// unpackFile checks a file, and writes it to dir unless that is "".
func unpackFile(file bundledFile, from io.Reader, dir string) (err error) {
	sum := sha256.New()
	if dir == "" {
		_, err = io.Copy(sum, from)
	} else {
		err = writeBundled(file, io.TeeReader(from, sum), dir)
	}
	switch {
	case errors.As(err, new(*fs.PathError)): // a disk's fault, and not the bundle's
		return err
	case err != nil:
		return damaged(err)
	case fmt.Sprintf("%x", sum.Sum(nil)) != file.SHA256:
		return damaged(fmt.Errorf("%s does not have its checksum", file.path()))
	}
	return nil
}

func writeBundled(file bundledFile, from io.Reader, dir string) error {
	path := filepath.Join(dir, file.Name)
	if err := writeFile(path, file.mode(), from, file.Size); err != nil {
		return err
	}
	return os.Chtimes(path, file.Modified, file.Modified)
}
