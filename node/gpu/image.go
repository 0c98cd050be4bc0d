package gpu

import (
	"bufio"
	"context"
	"crypto/sha256"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"skerry.dev/skerry/node/rootfs"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/guestpb"
)

// The driver's libraries for computing, as patterns in which VERSION is the driver's. They work only
// with the kernel module of the same version, so an image cannot bring its own.
var (
	neededLibraries = []string{"libcuda.so.VERSION", "libnvidia-ml.so.VERSION", "libnvidia-ptxjitcompiler.so.VERSION"}
	// Which of these a driver has depends on its version and its packages.
	otherLibraries = []string{
		"libcudadebugger.so.VERSION", "libnvidia-allocator.so.VERSION", "libnvidia-cfg.so.VERSION",
		"libnvidia-gpucomp.so.VERSION", "libnvidia-nvvm.so.VERSION", "libnvidia-nvvm70.so.4",
		"libnvidia-opencl.so.VERSION", "libnvidia-pkcs11.so.VERSION", "libnvidia-pkcs11-openssl3.so.VERSION",
		"libnvidia-tileiras.so.VERSION",
	}
)

var cachedLibrary = regexp.MustCompile(`(?m)^\s*lib(?:cuda|nvidia-)\S* .* => (/.*)$`)

// driverFiles are the parts of a host's driver that a sandbox gets.
type driverFiles struct {
	sources map[string]string // the host's files, by their paths in the image
	links   map[string]string // their targets, by the same
}

func findDriverFiles(ctx context.Context, version string) (driverFiles, error) {
	program, err := exec.LookPath(smiProgram)
	if err != nil {
		return driverFiles{}, err
	}
	files := driverFiles{
		sources: map[string]string{path.Join(guestpb.DriverPrograms, smiProgram): program},
		links:   map[string]string{},
	}
	dirs := libraryDirs(ctx)
	for _, pattern := range slices.Concat(neededLibraries, otherLibraries) {
		name := strings.Replace(pattern, "VERSION", version, 1)
		if !files.addLibrary(name, dirs) && slices.Contains(neededLibraries, pattern) {
			return files, fmt.Errorf("%s is neither in ldconfig's folders nor in LD_LIBRARY_PATH; "+
				"install the compute libraries of the loaded driver", name)
		}
	}
	return files, nil
}

// libraryDirs returns where the host's loader would find the driver's libraries.
func libraryDirs(ctx context.Context) []string {
	dirs := slices.DeleteFunc(filepath.SplitList(os.Getenv("LD_LIBRARY_PATH")), func(dir string) bool {
		return !filepath.IsAbs(dir)
	})
	cache, _ := exec.CommandContext(ctx, "/sbin/ldconfig", "-p").Output() // not every host has a cache
	for _, match := range cachedLibrary.FindAllSubmatch(cache, -1) {
		if file, err := filepath.EvalSymlinks(string(match[1])); err == nil {
			dirs = append(dirs, filepath.Dir(file))
		}
	}
	return dirs
}

// addLibrary reports whether one of the folders has it. It also gets the names by which programs
// load it and link to it.
func (f driverFiles) addLibrary(name string, dirs []string) bool {
	for _, dir := range dirs {
		sonames, err := readSonames(filepath.Join(dir, name))
		if err != nil {
			continue
		}
		f.sources[path.Join(guestpb.DriverLibraries, name)] = filepath.Join(dir, name)
		stem, _, _ := strings.Cut(name, ".so.")
		for _, alias := range append(sonames, stem+".so") {
			if alias != name {
				f.links[path.Join(guestpb.DriverLibraries, path.Base(alias))] = name
			}
		}
		return true
	}
	return false
}

func readSonames(file string) ([]string, error) {
	library, err := elf.Open(file)
	if err != nil {
		return nil, err
	}
	defer library.Close()
	if library.Class != elf.ELFCLASS64 { // drivers come with 32-bit libraries of the same names
		return nil, errors.New("it is not a 64-bit library")
	}
	return library.DynString(elf.DT_SONAME)
}

// pack returns an erofs image of the files in dir, which then has no other. It is made anew only if
// they have changed. Sandboxes keep an earlier one open.
func (f driverFiles) pack(ctx context.Context, dir string) (string, error) {
	sources := slices.Sorted(maps.Values(f.sources))
	sum := sha256.Sum256(fmt.Append(nil, sources, machine.DescribeFiles(sources)))
	image := filepath.Join(dir, fmt.Sprintf("%.10x.erofs", sum))
	if _, err := os.Stat(image); err == nil {
		return image, nil
	}
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)); err != nil {
		return "", err
	}
	partial := image + ".partial"
	if err := f.write(ctx, partial); err != nil {
		return "", errors.Join(fmt.Errorf("packing the driver's libraries: %w", err), os.RemoveAll(partial))
	}
	return image, os.Rename(partial, image)
}

func (f driverFiles) write(ctx context.Context, image string) error {
	tree := rootfs.New()
	for name, source := range f.sources {
		file, err := os.Open(source)
		if err != nil {
			return err
		}
		defer file.Close()
		info, err := file.Stat()
		if err != nil {
			return err
		}
		if err := tree.AddFile(name, io.NewSectionReader(file, 0, info.Size()), 0o755); err != nil {
			return err
		}
	}
	for name, target := range f.links {
		if err := tree.Symlink(target, name); err != nil {
			return err
		}
	}
	layout, err := tree.Layout(0)
	if err != nil {
		return err
	}
	out, err := os.Create(image)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(out, 1<<20)
	return errors.Join(layout.Write(ctx, buffered), buffered.Flush(), out.Sync(), out.Close())
}
