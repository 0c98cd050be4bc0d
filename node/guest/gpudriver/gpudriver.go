// Package gpudriver has a guest's programs find the host's GPU driver.
package gpudriver

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"skerry.dev/skerry/node/guest/spawn"
	"skerry.dev/skerry/proto/guestpb"
)

const (
	// loaderFile sorts first, since an image may have a driver of its own, which cannot work.
	loaderFile = "/etc/ld.so.conf.d/000-skerry-gpu.conf"
	linksDir   = "/usr/local/bin"
)

// Install links the driver's programs into the PATH, and puts its libraries in the loader's cache.
// LD_LIBRARY_PATH would not do: sudo and users replace it, and Triton reads the cache. It may be repeated.
func Install(spawner *spawn.Spawner) error {
	programsDir := filepath.Join(guestpb.DriverMountPoint, guestpb.DriverPrograms)
	programs, err := os.ReadDir(programsDir)
	err = errors.Join(err, os.MkdirAll(linksDir, 0o755), os.MkdirAll(filepath.Dir(loaderFile), 0o755))
	for _, program := range programs {
		link := filepath.Join(linksDir, program.Name())
		err = errors.Join(err, os.RemoveAll(link), os.Symlink(filepath.Join(programsDir, program.Name()), link))
	}
	librariesDir := filepath.Join(guestpb.DriverMountPoint, guestpb.DriverLibraries)
	if err := errors.Join(err, os.WriteFile(loaderFile, []byte(librariesDir+"\n"), 0o644)); err != nil {
		return err
	}

	const advice = "NVIDIA's driver needs an image with glibc, such as Debian or Ubuntu"
	// Naming the folder serves an image whose ld.so.conf includes no other files.
	ldconfig, err := spawner.Start(exec.Command("/sbin/ldconfig", "-X", librariesDir))
	if err != nil {
		return fmt.Errorf("%w; %s", err, advice)
	}
	if status := ldconfig.Wait(); status != 0 {
		return fmt.Errorf("ldconfig failed with status %d; %s", status.ExitStatus(), advice)
	}
	return nil
}
