// Package fakegpu makes the files of a host that has NVIDIA's driver, for tests on one that has none.
package fakegpu

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"skerry.dev/skerry/tools/test/need"
)

// Driver is a version that gVisor supports.
const Driver = "580.95.05"

// Model is the name of every device.
const Model = "Fake H100"

// A Device is one GPU, as nvidia-smi lists it.
type Device struct {
	Minor   int
	UsedMiB int
	MIG     bool
}

// UUID returns that of the device with a minor number.
func UUID(minor int) string { return fmt.Sprintf("GPU-fa4e0000-0000-0000-0000-%012d", minor) }

// smi prints the listing whose name is in its caller's arguments. In a sandbox, which has no
// listings, it prints the GPUs that it can open.
const smi = `#!/bin/sh
if [ $# = 0 ]; then
	for device in /dev/nvidia[0-9]*; do true <"$device" && echo "$device"; done
	exit
fi
for listing in '%[1]s'/listings/*; do
	grep -qF "${listing##*/}" /proc/$PPID/cmdline && exec cat "$listing"
done
exec cat '%[1]s/listing'
`

// A Host is a folder with dev, proc and run, and with the driver's libraries and nvidia-smi.
type Host struct {
	Root string
	t    testing.TB
}

// New returns a Host that has devices with the minor numbers 0 to 3, and lists none yet. They act as
// /dev/random, since gVisor opens only a device that it can poll.
func New(t testing.TB) *Host {
	t.Helper()
	gcc := need.Program(t, "gcc")
	h := &Host{Root: t.TempDir(), t: t}
	h.Write("bin/nvidia-smi", fmt.Sprintf(smi, h.Root))
	h.Write("proc/driver/nvidia/params", "ModifyDeviceFiles: 1\nRegistryDwords: \"\"\n")
	h.Write("lib/driver.c", "int fake_driver(void) { return 42; }\n")
	h.check(os.Mkdir(h.Path("dev"), 0o755))
	for _, name := range []string{"ctl", "-uvm", "0", "1", "2", "3"} {
		h.check(os.Symlink("/dev/random", h.Path("dev/nvidia"+name)))
	}
	for _, name := range []string{"libcuda", "libnvidia-ml", "libnvidia-ptxjitcompiler"} {
		cmd := exec.Command(gcc, "-shared", "-nostdlib", "-Wl,-soname,"+name+".so.1", "-o", name+".so."+Driver, "driver.c")
		cmd.Dir = h.Path("lib")
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("gcc: %v: %s", err, output)
		}
	}
	return h
}

func (h *Host) check(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

// Path returns that of a file under Root.
func (h *Host) Path(name string) string { return filepath.Join(h.Root, name) }

// Write replaces a file under Root in one step.
func (h *Host) Write(name, text string) {
	h.t.Helper()
	h.check(os.MkdirAll(filepath.Dir(h.Path(name)), 0o755))
	h.check(os.WriteFile(h.Path("next"), []byte(text), 0o755))
	h.check(os.Rename(h.Path("next"), h.Path(name)))
}

// List sets what nvidia-smi says.
func (h *Host) List(driver string, devices ...Device) { h.Write("listing", listing(driver, devices)) }

// ListFor sets what it says to one node of a world, as if that had a host of its own.
func (h *Host) ListFor(node, driver string, devices ...Device) {
	h.Write("listings/"+node, listing(driver, devices))
}

func listing(driver string, devices []Device) string {
	var text strings.Builder
	fmt.Fprintf(&text, `<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">
<nvidia_smi_log>
	<driver_version>%s</driver_version>`, driver)
	for _, d := range devices {
		mig := "Disabled"
		if d.MIG {
			mig = "Enabled"
		}
		fmt.Fprintf(&text, `
	<gpu id="00000000:0%d:00.0">
		<product_name>%s</product_name>
		<mig_mode><current_mig>%s</current_mig></mig_mode>
		<uuid>%s</uuid>
		<minor_number>%[1]d</minor_number>
		<fb_memory_usage><total>81559 MiB</total><reserved>480 MiB</reserved><used>%[5]d MiB</used></fb_memory_usage>
		<bar1_memory_usage><total>131072 MiB</total><used>999 MiB</used></bar1_memory_usage>
	</gpu>`, d.Minor, Model, mig, UUID(d.Minor), d.UsedMiB)
	}
	return text.String() + "\n</nvidia_smi_log>\n"
}

func (h *Host) searchPath() string { return h.Path("bin") + ":" + os.Getenv("PATH") }

// Setenv has this process find the Host's nvidia-smi and libraries.
func (h *Host) Setenv() {
	h.t.Setenv("PATH", h.searchPath())
	h.t.Setenv("LD_LIBRARY_PATH", h.Path("lib"))
}

// enter runs in a mount namespace of its own.
const enter = `set -e
mkdir -p "$0/stage" /run/skerry-gpus
mount -t tmpfs -o mode=755 none "$0/stage"
cp -ax /dev/. "$0/stage"
cp -aL "$0"/dev/* "$0/stage"
mount --bind "$0/stage" /dev
mount --bind "$0/proc/driver" /proc/driver
mount -t tmpfs none /run/skerry-gpus
exec "$@"`

// Enter has a command see the Host's files in their usual places, and leaves this host's as they are. It needs root.
func (h *Host) Enter(cmd *exec.Cmd) {
	h.t.Cleanup(func() { _ = os.Remove("/run/skerry-gpus") }) // unless a real node uses it
	cmd.Args = append([]string{"sh", "-c", enter, h.Root, cmd.Path}, cmd.Args[1:]...)
	cmd.Path = "/bin/sh"
	cmd.Env = append(cmd.Environ(), "PATH="+h.searchPath(), "LD_LIBRARY_PATH="+h.Path("lib"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
}
