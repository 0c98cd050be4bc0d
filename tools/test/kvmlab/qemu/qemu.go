// Package qemu boots the microVMs' own kernel, image and init under software
// emulation, which works on any host.
package qemu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"skerry.dev/skerry/node/runtime/firecracker"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/tools/ops/shell"
	"skerry.dev/skerry/tools/server/assets"
)

const bootTimeout = 3 * time.Minute

// Config describes a machine.
type Config struct {
	Lib assets.Dir
	// Dir is for its files.
	Dir              string
	MemoryMB, DiskMB int
	// Kernel is a folder that deploy/kernel has made. Empty means that of Lib.
	Kernel string
	// LabQEMU is the program that tools/toolchain/lab-qemu has built. With it, the machine can run
	// microVMs itself.
	LabQEMU string
	// Image is the root image. Empty means the stock one.
	Image string
	// UpperLayers lie on that image.
	UpperLayers []string
	// Disks are attached after those, as /dev/vdc and on if there are none.
	Disks []string
}

// A Machine is a running QEMU.
type Machine struct {
	// Client reaches its guest daemon at shell.URL.
	Client *http.Client

	process    *Process
	disconnect func()
}

// Boot returns once the guest daemon answers.
func Boot(ctx context.Context, cfg Config) (*Machine, error) {
	initrd, disk := filepath.Join(cfg.Dir, "initrd"), filepath.Join(cfg.Dir, "disk")
	kernel := cmp.Or(cfg.Kernel, filepath.Dir(cfg.Lib.Kernel()))
	archives := []string{filepath.Join(kernel, assets.ModulesFile), cfg.Lib.GuestInitramfs()}
	if cfg.LabQEMU != "" {
		archives = append(archives, filepath.Join(kernel, filepath.Base(cfg.Lib.LabModules())))
	}
	err := errors.Join(
		write(initrd, func(f *os.File) error { return firecracker.Initramfs(f, archives...) }),
		write(disk, func(f *os.File) error { return firecracker.FormatDisk(ctx, f, cfg.DiskMB) }),
	)
	if err != nil {
		return nil, err
	}
	port, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	port.Close() // for QEMU to take

	args := append(Hardware(cfg.MemoryMB, port.Addr(), guestpb.Port),
		"-kernel", filepath.Join(kernel, assets.KernelFile), "-initrd", initrd,
		// Mitigations cost much under emulation, and this kernel guards nothing.
		"-append", guestpb.InitArgs+guestpb.LayersArg(1+len(cfg.UpperLayers))+
			" reboot=t mitigations=off "+guestpb.AddressVariable+"=10.0.2.15/24",
	)
	if cfg.LabQEMU != "" {
		args = append(args, InstructionClock...)
	}
	image := cmp.Or(cfg.Image, cfg.Lib.RootImage())
	for i, path := range slices.Concat([]string{image, disk}, cfg.UpperLayers, cfg.Disks) {
		args = append(args, Disk(i, path, i == 0 || slices.Contains(cfg.UpperLayers, path))...)
	}
	m := &Machine{}
	m.process, err = Start(cmp.Or(cfg.LabQEMU, "qemu-system-x86_64"), filepath.Join(cfg.Dir, "console"), args)
	if err != nil {
		return nil, err
	}

	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	go func() {
		select {
		case <-m.process.Done():
			cancel()
		case <-ctx.Done():
		}
	}()
	m.Client, m.disconnect, err = shell.Connect(ctx, func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", port.Addr().String())
	})
	if err != nil {
		m.Close()
		return nil, fmt.Errorf("%w\n%s", err, m.Console())
	}
	return m, nil
}

func write(path string, fill func(*os.File) error) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(fill(f), f.Close())
}

// Console returns the end of what the machine and QEMU printed.
func (m *Machine) Console() string { return m.process.Console() }

// Close ends the machine.
func (m *Machine) Close() {
	if m.disconnect != nil {
		m.disconnect()
	}
	m.process.Kill()
}
