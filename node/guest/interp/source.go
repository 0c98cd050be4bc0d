package interp

import (
	"archive/zip"
	"embed"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

//go:embed skerry_kernel/*.py
var kernelSource embed.FS

// bootstrap imports the kernel from the archive on descriptor 4. It moves the
// archive out of user code's way and keeps it open, for modules loaded later.
const bootstrap = `import fcntl, os, sys
sys.path.insert(0, f"/proc/self/fd/{fcntl.fcntl(4, fcntl.F_DUPFD_CLOEXEC, 200)}")
os.close(4)
import skerry_kernel
del sys.path[0]
from skerry_kernel.main import main
main()`

// sourceArchive returns the kernel as a zip file in memory, so that a context
// starts even when the disk is full or a user has emptied it.
func sourceArchive() (*os.File, error) {
	fd, err := unix.MemfdCreate("skerry_kernel.zip", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("create the kernel's archive: %w", err)
	}
	file := os.NewFile(uintptr(fd), "skerry_kernel.zip")
	archive := zip.NewWriter(file)
	if err := errors.Join(archive.AddFS(kernelSource), archive.Close()); err != nil {
		file.Close()
		return nil, fmt.Errorf("write the kernel's archive: %w", err)
	}
	return file, nil
}
