package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"google.golang.org/protobuf/types/known/timestamppb"

	"skerry.dev/skerry/node/runtime/firecracker"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/tools/ops/shell"
	"skerry.dev/skerry/tools/server/assets"
	"skerry.dev/skerry/tools/server/runtimes"
	"skerry.dev/skerry/tools/test/kvmlab/qemu"
)

// chooseFirecracker is how the tests learn which runtime they are about.
const chooseFirecracker = "SKERRY_TEST_RUNTIME=firecracker"

// A place is where tests run.
type place interface {
	// open is given the folder of test programs, and returns its path there.
	open(ctx context.Context, programs string) (string, error)
	// run runs a program in a folder of the checkout.
	run(ctx context.Context, out io.Writer, dir, program string, args []string) error
	close()
}

type host struct{}

func (host) open(_ context.Context, programs string) (string, error) { return programs, nil }
func (host) close()                                                  {}

func (host) run(ctx context.Context, out io.Writer, dir, program string, args []string) error {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = dir
	// /tmp often forbids the devices and programs of a jail.
	cmd.Env = append(os.Environ(), chooseFirecracker, "TMPDIR=/var/tmp")
	cmd.Stdout, cmd.Stderr = out, out
	return cmd.Run()
}

// A lab is a sandbox of our own, under QEMU, that has KVM.
type lab struct {
	lib      assets.Dir
	binaries firecracker.Binaries
	dir      string
	kernel   string // as in qemu.Config
	machine  *qemu.Machine
}

const (
	labQEMU    = ".tools/lab-qemu/qemu-system-x86_64"
	mountPoint = "/mnt"
)

func (l *lab) open(ctx context.Context, programs string) (_ string, err error) {
	payload, scratch := filepath.Join(l.dir, "payload.erofs"), filepath.Join(l.dir, "scratch")
	pack := exec.CommandContext(ctx, "sh", "-ec", `
		cp "$3" "$1/firecracker"
		cp "$4" "$1/jailer"
		cp -rLp --parents bin lib/skerry/image lib/skerry/kernel lib/skerry/gvisor lib/skerry/guest.* \
			lib/skerry/docker lib/skerry/isolates.erofs \
			.tools/sdks/node_modules .tools/registry/busybox tools/test/e2e/js tools/server/runtimes node/host/cgroup "$1"
		mkfs.erofs --quiet -E noinline_data "$2" "$1"`,
		"sh", filepath.Dir(programs), payload, l.binaries.Firecracker, l.binaries.Jailer)
	if output, err := pack.CombinedOutput(); err != nil {
		return "", fmt.Errorf("packing the lab's files: %w: %s", err, output)
	}
	disk, err := os.Create(scratch)
	if err != nil {
		return "", err
	}
	if err := errors.Join(firecracker.FormatDisk(ctx, disk, 32<<10), disk.Close()); err != nil {
		return "", err
	}
	l.machine, err = qemu.Boot(ctx, qemu.Config{
		Lib:      l.lib,
		Dir:      l.dir,
		MemoryMB: 6 << 10,
		DiskMB:   1 << 10,
		Kernel:   l.kernel,
		LabQEMU:  labQEMU,
		Disks:    []string{payload, scratch},
	})
	if err != nil {
		return "", err
	}
	control := guestpb.NewControlClient(l.machine.Client, shell.URL)
	_, err = control.Refresh(ctx, &guestpb.RefreshRequest{Now: timestamppb.Now()})
	if err == nil {
		err = shell.Run(ctx, l.machine.Client, os.Stdout, "sudo", "sh", "-ec",
			"mount -r /dev/vdc "+mountPoint+"; mount -o noinit_itable /dev/vdd /tmp; chmod 1777 /tmp; test -c /dev/kvm")
	}
	if err != nil {
		l.close()
		return "", fmt.Errorf("setting the lab up: %w\n%s", err, l.machine.Console())
	}
	return filepath.Join(mountPoint, filepath.Base(programs)), nil
}

func (l *lab) run(ctx context.Context, out io.Writer, dir, program string, args []string) error {
	err := shell.Run(ctx, l.machine.Client, out, "sudo", append([]string{
		"env", "-C", filepath.Join(mountPoint, dir), chooseFirecracker,
		runtimes.FirecrackerVariable + "=" + mountPoint + "/firecracker",
		runtimes.JailerVariable + "=" + mountPoint + "/jailer", program,
	}, args...)...)
	if err != nil {
		return fmt.Errorf("%s: %w; the end of the lab's console:\n%s", dir, err, l.machine.Console())
	}
	return nil
}

func (l *lab) close() { l.machine.Close() }
