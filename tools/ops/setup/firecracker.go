package setup

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"skerry.dev/skerry/node/runtime/firecracker"
	"skerry.dev/skerry/tools/server/assets"
)

// Where Firecracker comes from, unless the operator says otherwise.
const (
	FirecrackerMirror  = firecracker.ReleasesURL + "/download"
	FirecrackerVersion = "1.16.1"
)

const (
	maxChecksumBytes = 4 << 10
	maxReleaseBytes  = 256 << 20
	maxUnpackedBytes = 1 << 30
)

var (
	versionPattern = regexp.MustCompile(`^v?[0-9]+\.[0-9]+\.[0-9]+$`)
	sha256Pattern  = regexp.MustCompile(`^[0-9a-fA-F]{64}$`)
)

func (c *Config) checkFirecracker() error {
	if !versionPattern.MatchString(c.FirecrackerVersion) {
		return fmt.Errorf("--firecracker-version must be like %s, not %.40q", FirecrackerVersion, c.FirecrackerVersion)
	}
	if c.FirecrackerSHA256 != "" && !sha256Pattern.MatchString(c.FirecrackerSHA256) {
		return errors.New("--firecracker-sha256 must be 64 hexadecimal digits")
	}
	return nil
}

func (j *job) downloadFirecracker(ctx context.Context) error {
	version := strings.TrimPrefix(j.FirecrackerVersion, "v")
	if j.label(assets.Firecracker, versionFile) == version {
		return nil
	}
	if err := j.mayReplace(assets.Firecracker); err != nil {
		return err
	}
	j.say("Downloading Firecracker %s", version)
	build := "v" + version + "-x86_64"
	name := "firecracker-" + build + ".tgz"
	published, err := j.publishedChecksum(ctx, "v"+version, name)
	if err != nil {
		return err
	}
	if j.FirecrackerSHA256 != "" && !strings.EqualFold(j.FirecrackerSHA256, published) {
		return fmt.Errorf("the published checksum is %s, which is not that of --firecracker-sha256", published)
	}
	archive, err := j.download(ctx, maxReleaseBytes, j.Mirrors.Firecracker, "v"+version, name)
	if err != nil {
		return err
	}
	if archive.sha256 != published {
		return fmt.Errorf("%s has the checksum %s, and the published one is %s; try again, or another mirror",
			name, archive.sha256, published)
	}

	staged, err := j.assetDir.stage()
	if err != nil {
		return err
	}
	if err := unpackRelease(archive.path, build, staged); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	found, err := firecracker.FindBinaries(ctx,
		filepath.Join(staged, assets.FirecrackerFile), filepath.Join(staged, assets.JailerFile))
	if err != nil {
		return err
	}
	if found.Release != version {
		return fmt.Errorf("%s holds release %s", name, found.Release)
	}
	if err := writeText(staged, versionFile, version); err != nil {
		return err
	}
	return j.commit(assets.Firecracker, staged)
}

// publishedChecksum reads the file that sha256sum has written beside an archive.
func (j *job) publishedChecksum(ctx context.Context, tag, name string) (string, error) {
	file, err := j.download(ctx, maxChecksumBytes, j.Mirrors.Firecracker, tag, name+".sha256.txt")
	if err != nil {
		return "", err
	}
	text, err := os.ReadFile(file.path)
	if err != nil {
		return "", err
	}
	if fields := strings.Fields(string(text)); len(fields) > 0 && sha256Pattern.MatchString(fields[0]) {
		return strings.ToLower(fields[0]), nil
	}
	return "", fmt.Errorf("%s.sha256.txt holds no checksum", name)
}

// unpackRelease takes only the files that it knows, and names them itself. So no name
// or link in the archive decides where anything is written.
func unpackRelease(archive, build, dir string) error {
	type file struct {
		name string
		mode fs.FileMode
	}
	folder := "release-" + build + "/"
	wanted := map[string]file{
		folder + "firecracker-" + build: {assets.FirecrackerFile, 0o755},
		folder + "jailer-" + build:      {assets.JailerFile, 0o755},
	}
	for _, name := range []string{"LICENSE", "NOTICE", "THIRD-PARTY"} {
		wanted[folder+name] = file{name, 0o644}
	}
	f, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer f.Close()
	unzipped, err := gzip.NewReader(f)
	if err != nil {
		return err
	}
	entries := tar.NewReader(io.LimitReader(unzipped, maxUnpackedBytes))
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return checkWhole(assets.Firecracker, dir)
		}
		if err != nil {
			return err
		}
		if file, ok := wanted[path.Clean(header.Name)]; ok && header.Typeflag == tar.TypeReg {
			if err := writeFile(filepath.Join(dir, file.name), file.mode, entries, maxReleaseBytes); err != nil {
				return err
			}
		}
	}
}

func checkWhole(part assets.Part, dir string) error {
	for _, name := range part.Needs() {
		if _, err := os.Stat(filepath.Join(dir, name)); err != nil {
			return fmt.Errorf("it lacks the file %s", name)
		}
	}
	return nil
}
