package setup

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/google/renameio/v2"
	"github.com/klauspost/compress/zstd"

	"skerry.dev/skerry/proto/release"
	"skerry.dev/skerry/tools/cli/progress"
	"skerry.dev/skerry/tools/server/assets"
)

// exportBundle writes every part that this host has, but for extra images that are not wanted.
func (j *job) exportBundle(ctx context.Context) error {
	if info, err := os.Stat(j.Export); err == nil && !info.Mode().IsRegular() {
		return errors.New("it has to be a regular file")
	}
	out, err := renameio.NewPendingFile(j.Export,
		renameio.WithTempDir(filepath.Dir(j.Export)), renameio.WithPermissions(0o644))
	if err != nil {
		return err
	}
	defer out.Cleanup() //nolint:errcheck // at worst a temporary file stays

	j.say("Writing %s", j.Export)
	line := progress.Start(j.Progress, "packing")
	defer line.Stop()
	m := manifest{Format: bundleFormat, Release: release.Version(), Arch: runtime.GOARCH}
	var contents []io.Reader
	var total int64
	for _, part := range assets.Parts {
		if !j.Lib.Has(part) || part.IsExtra() && !slices.Contains(j.Extras, part) {
			continue
		}
		paths, err := partFiles(j.Lib.Folder(part))
		if err != nil {
			return err
		}
		for _, path := range paths {
			f, err := os.Open(path)
			if err != nil {
				return err
			}
			defer f.Close()
			file, err := describe(ctx, part, f)
			if err != nil {
				return err
			}
			m.Files = append(m.Files, file)
			contents = append(contents, io.TeeReader(interruptible{ctx, f}, line))
			total += file.Size
		}
	}
	if len(m.Files) == 0 {
		return errors.New("this host has nothing to put in it; leave out --images=false")
	}
	line.Expect(total)
	if err := writeBundle(out, m, contents); err != nil {
		return err
	}
	return out.CloseAtomicallyReplace()
}

// partFiles returns the real paths of a part's files, since another setup may move the part's link meanwhile.
func partFiles(link string) (paths []string, _ error) {
	dir, err := filepath.EvalSymlinks(link)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if !entry.IsDir() && fileNamePattern.MatchString(entry.Name()) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths, nil
}

func describe(ctx context.Context, part assets.Part, f *os.File) (bundledFile, error) {
	info, err := f.Stat()
	if err != nil {
		return bundledFile{}, err
	}
	sum, err := hashFile(ctx, f)
	return bundledFile{
		Part:       part,
		Name:       info.Name(),
		Size:       info.Size(),
		SHA256:     sum,
		Executable: info.Mode()&0o100 != 0,
		Modified:   info.ModTime().UTC(),
	}, err
}

// writeBundle takes a reader for each of m's files.
func writeBundle(out io.Writer, m manifest, contents []io.Reader) error {
	packer, err := zstd.NewWriter(out, zstd.WithEncoderLevel(zstd.SpeedFastest))
	if err != nil {
		return err
	}
	if err := writeArchive(packer, m, contents); err != nil {
		packer.Close()
		return err
	}
	return packer.Close()
}

func writeArchive(out io.Writer, m manifest, contents []io.Reader) error {
	text, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	archive := tar.NewWriter(out)
	add := func(header tar.Header, from io.Reader) error {
		if err := archive.WriteHeader(&header); err != nil {
			return err
		}
		_, err := io.Copy(archive, from)
		return err
	}
	header := tar.Header{Name: manifestName, Mode: 0o644, Size: int64(len(text))}
	if err := add(header, bytes.NewReader(text)); err != nil {
		return err
	}
	for i, f := range m.Files {
		header := tar.Header{Name: f.path(), Mode: int64(f.mode()), Size: f.Size, ModTime: f.Modified}
		if err := add(header, contents[i]); err != nil {
			return err
		}
	}
	return archive.Close()
}
