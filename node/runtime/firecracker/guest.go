package firecracker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
)

func findMkfs() (string, error) {
	for _, name := range []string{"mkfs.ext4", "/sbin/mkfs.ext4"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("mkfs.ext4 is missing; install e2fsprogs")
}

// FormatDisk makes the one filesystem that all copies of a template start from. It
// writes only a little, whatever the size.
func FormatDisk(ctx context.Context, disk *os.File, sizeMB int) error {
	mkfs, err := findMkfs()
	if err != nil {
		return err
	}
	if err := disk.Truncate(int64(sizeMB) << 20); err != nil {
		return err
	}
	// No journal: the disk is never used without the memory that goes with it.
	const features = "none,extent,ext_attr,dir_index,filetype,flex_bg,huge_file,large_file,dir_nlink," +
		"extra_isize,sparse_super,sparse_super2,uninit_bg"
	cmd := exec.CommandContext(ctx, mkfs, "-q", "-F", "-b4096", "-i16384", "-I256", "-m0",
		"-Elazy_itable_init=1,nodiscard", "-O"+features, "/proc/self/fd/3")
	cmd.ExtraFiles = []*os.File{disk}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("mkfs.ext4: %w: %.500s", err, output)
	}
	return nil
}

// Initramfs joins cpio archives, and leaves out empty paths.
func Initramfs(out *os.File, paths ...string) error {
	for _, path := range paths {
		if path == "" {
			continue
		}
		in, err := os.Open(path)
		if err != nil {
			return err
		}
		_, err = out.ReadFrom(in)
		if err := errors.Join(err, in.Close()); err != nil {
			return err
		}
	}
	return nil
}
