package firecracker

import (
	"bytes"
	"context"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"golang.org/x/mod/semver"
)

const (
	// The jailer of 1.16.0 cannot join a network namespace that is named by a link in /proc.
	oldestRelease = "1.16.1"
	// ReleasesURL is where operators get the binaries.
	ReleasesURL = "https://github.com/firecracker-microvm/firecracker/releases"
)

// Binaries are a matching pair, by their real paths.
type Binaries struct {
	Firecracker, Jailer string
	Release             string // such as 1.16.1
}

var releasePattern = regexp.MustCompile(`^(Firecracker|Jailer) v([0-9]+\.[0-9]+\.[0-9]+)`)

// FindBinaries takes paths, or names to look for in PATH.
func FindBinaries(ctx context.Context, firecracker, jailer string) (b Binaries, err error) {
	var jailerRelease string
	if b.Firecracker, b.Release, err = findBinary(ctx, "Firecracker", firecracker); err == nil {
		b.Jailer, jailerRelease, err = findBinary(ctx, "Jailer", jailer)
	}
	switch {
	case err != nil:
	case semver.Compare("v"+b.Release, "v"+oldestRelease) < 0:
		err = fmt.Errorf("%s is release %s, and %s or later is needed", b.Firecracker, b.Release, oldestRelease)
	case jailerRelease != b.Release:
		err = fmt.Errorf("%s is release %s, and %s is %s", b.Firecracker, b.Release, b.Jailer, jailerRelease)
	default:
		return b, nil
	}
	const advice = "run `skerry setup --download-firecracker`, or get firecracker and jailer from " + ReleasesURL
	return Binaries{}, fmt.Errorf("%w; %s", err, advice)
}

func findBinary(ctx context.Context, product, name string) (path, release string, err error) {
	if path, err = exec.LookPath(name); err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err != nil {
		return "", "", fmt.Errorf("%s is not installed", name)
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	output, _ := exec.CommandContext(ctx, path, "--version").CombinedOutput() // judged by what it prints
	match := releasePattern.FindStringSubmatch(string(output))
	if match == nil || match[1] != product {
		return "", "", fmt.Errorf("%s is not %s: its --version is %.100q", path, product, output)
	}
	return path, match[2], nil
}

// CheckKernel returns an error unless Firecracker could load the file.
func CheckKernel(path string) error {
	kernel, err := elf.Open(path)
	if err != nil {
		return fmt.Errorf("the guest kernel %s has to be an uncompressed ELF file, as `skerry setup` makes: %w", path, err)
	}
	return kernel.Close()
}

// CheckModules returns an error if the stock kernel's archive of drivers lacks one that only some
// sandboxes need, so that no probe would miss it. An earlier release's archive does.
func CheckModules(path string) error {
	archive, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	for _, driver := range []struct{ name, neededBy string }{
		{"dm-mod", "tenants' templates"},
		{"br_netfilter", "Docker"},
	} {
		if !bytes.Contains(archive, []byte("-"+driver.name+".ko\x00")) {
			return fmt.Errorf("%s lacks the driver %s, without which %s cannot start", path, driver.name, driver.neededBy)
		}
	}
	return nil
}

// series returns the first two numbers of a release.
func series(release string) string {
	parts := strings.SplitN(release, ".", 3)
	return strings.Join(parts[:min(2, len(parts))], ".")
}
