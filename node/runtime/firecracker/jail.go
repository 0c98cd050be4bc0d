package firecracker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	sdk "github.com/firecracker-microvm/firecracker-go-sdk"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/runtime/machine"
)

// Names inside every jail. Snapshots record some of them.
const (
	apiSocket   = "api.sock"
	vsockSocket = "vsock.sock"
	kernelFile  = "vmlinux"
	initrdFile  = "initrd"
	imageFile   = "image"
	diskFile    = "disk"
	stateFile   = "state"
	memoryFile  = "memory"
	tapName     = "tap0"
)

const (
	// jailLink, in a machine's directory, leads to where the jailer made the jail.
	jailLink = "jail"
	// firstUID starts a range that neither distributions nor systemd hand out.
	firstUID = 0x7100_0000
	uidMask  = 0x00ff_ffff
)

// A jail is the path of a VM's root directory. The VM's user owns it, and could
// put links in it, so nothing in it is followed.
type jail string

// launch starts a jailed Firecracker with no guest. shared names the files, by
// their names in the jail, that it may read.
func (r *Runtime) launch(ctx context.Context, spec machine.Spec, shared map[string]string) (*vm, error) {
	name := filepath.Base(r.cfg.Firecracker)
	root := filepath.Join(spec.Dir, name, "vm", "root")
	// No two namespaces on a host have the same number, even those of different nodes.
	uid := firstUID + int(spec.Network.Number()&uidMask)
	err := errors.Join(
		os.MkdirAll(root, 0o700),
		os.Symlink(filepath.Join(name, "vm", "root"), filepath.Join(spec.Dir, jailLink)),
		os.Mkdir(filepath.Join(spec.Dir, machine.LayersDir), 0o700),
		spec.Network.AddTap(tapName, uid),
	)
	if err != nil {
		return nil, err
	}
	// The VM inherits this from our process. Without it, each of its threads'
	// stacks may take a 2 MB page. A clone's memory is a file, which gets none anyway.
	if err := unix.Prctl(unix.PR_SET_THP_DISABLE, 1, 0, 0, 0); err != nil {
		return nil, os.NewSyscallError("prctl", err)
	}
	output, console, err := newConsole(spec.Dir)
	if err != nil {
		return nil, err
	}

	// The node has made the cgroup, so the jailer is told of none. Seccomp is on
	// unless Firecracker is told otherwise.
	args := sdk.NewJailerCommandBuilder().WithID("vm").WithUID(uid).WithGID(uid).WithNumaNode(-1).
		WithExecFile(r.cfg.Firecracker).WithChrootBaseDir(spec.Dir).WithNetNS(spec.Network.Path()).
		WithFirecrackerArgs("--api-sock", "/"+apiSocket, "--level", "Error").Args()
	cmd := exec.CommandContext(ctx, r.cfg.Jailer, append([]string{"--new-pid-ns"}, args...)...)
	cmd.Env = []string{} // ours may have secrets
	cmd.Stdout, cmd.Stderr = output, output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err = spec.Group.Start(cmd, func() error { return share(root, shared) }); err == nil {
		err = cmd.Wait()
	}
	output.Close()
	var process *machine.Process
	if err == nil {
		process, err = machine.OpenPIDFile(filepath.Join(root, name+".pid"))
	}
	if err != nil {
		return nil, fmt.Errorf("jailer: %w: %s", err, console.finalText())
	}
	v := newVM(spec, process, console)
	if err := v.api.await(ctx, v.Done()); err != nil {
		return nil, v.abandon(err)
	}
	return v, nil
}

// share mounts files in the jail, in a mount namespace of the calling thread's
// own. The jailer inherits it, and the host never has a mount to clean up.
func share(root string, files map[string]string) error {
	err := unix.Unshare(unix.CLONE_NEWNS)
	if err == nil {
		err = unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "")
	}
	if err != nil {
		return fmt.Errorf("making a mount namespace: %w", err)
	}
	for name, source := range files {
		target := filepath.Join(root, name)
		source, err := filepath.EvalSymlinks(source)
		if err == nil {
			err = errors.Join(os.WriteFile(target, nil, 0o400),
				unix.Mount(source, target, "", unix.MS_BIND, ""),
				unix.Mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
		}
		if err != nil {
			return fmt.Errorf("putting %s in the jail: %w", name, err)
		}
	}
	return nil
}

func (j jail) path(name string) string { return filepath.Join(string(j), name) }

// create makes a file that belongs to the VM.
func (j jail) create(name string, fill func(*os.File) error) error {
	var owner unix.Stat_t
	if err := unix.Stat(string(j), &owner); err != nil {
		return err
	}
	f, err := os.OpenFile(j.path(name), os.O_CREATE|os.O_EXCL|os.O_RDWR, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(fill(f), f.Chown(int(owner.Uid), int(owner.Gid)), f.Close())
}

// open returns a regular file of the jail for reading.
func (j jail) open(name string) (*os.File, error) { return openRegular(j.path(name)) }

func openRegular(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		f.Close()
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return f, nil
}

// take moves a file that the VM wrote out of the jail, and out of its hands.
func (j jail) take(name, to string) error {
	if err := os.Rename(j.path(name), to); err != nil {
		return err
	}
	f, err := openRegular(to)
	if err != nil {
		return err
	}
	// Other VMs get hard links to it. Its directory keeps everyone else out.
	return errors.Join(f.Chown(0, 0), f.Chmod(0o444), f.Close())
}

// dial connects to a socket in the jail, whose own path may be too long for that.
func (j jail) dial(ctx context.Context, name string) (net.Conn, error) {
	fd, err := unix.Open(j.path(name), unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", name, err)
	}
	defer unix.Close(fd)
	return new(net.Dialer).DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d", fd))
}
