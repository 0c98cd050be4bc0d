package gvisor

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/opencontainers/runtime-spec/specs-go"

	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/guestpb"
)

// inodesPerMB keeps a sandbox's files within its memory. gVisor keeps the name and inode of
// each there, and no process can be killed to free those.
const inodesPerMB = 512

// rootCapabilities apply to gVisor's kernel, not the host's.
var rootCapabilities = []string{
	"CAP_AUDIT_WRITE", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_DAC_READ_SEARCH", "CAP_FOWNER",
	"CAP_FSETID", "CAP_IPC_LOCK", "CAP_IPC_OWNER", "CAP_KILL", "CAP_MKNOD", "CAP_NET_ADMIN",
	"CAP_NET_BIND_SERVICE", "CAP_NET_RAW", "CAP_SETFCAP", "CAP_SETGID", "CAP_SETPCAP", "CAP_SETUID",
	"CAP_SYS_ADMIN", "CAP_SYS_CHROOT", "CAP_SYS_NICE", "CAP_SYS_PTRACE", "CAP_SYS_RESOURCE",
}

// writeBundle makes spec.Dir an OCI bundle that runs args.
//
// Both filesystems are erofs images that gVisor reads itself, so the sandbox
// can open no host file.
func (r *Runtime) writeBundle(spec machine.Spec, args []string) error {
	root := filepath.Join(spec.Dir, "root") // stays empty
	if err := os.MkdirAll(root, 0o700); err != nil {
		return err
	}
	disk, err := diskspace.Measure(spec.Dir)
	if err != nil {
		return err
	}
	config, err := json.Marshal(specs.Spec{
		Version:  "1.0.0",
		Hostname: "sandbox",
		Root:     &specs.Root{Path: root},
		Annotations: map[string]string{
			"dev.gvisor.spec.rootfs.type":   "erofs",
			"dev.gvisor.spec.rootfs.source": spec.RootImage,
			// Writes go to one unlinked file here, and so count as disk, not memory.
			"dev.gvisor.spec.rootfs.overlay": "dir=" + machineDir,
			"dev.gvisor.spec.rootfs.options": fmt.Sprintf("size=%dm", spec.DiskMB),
			// These are for deploy/gvisor/patches.
			"dev.gvisor.cpus":              strconv.Itoa(spec.CPUs),
			"dev.gvisor.filestore.inodes":  strconv.Itoa(spec.MemoryMB * inodesPerMB),
			"dev.gvisor.filestore.reserve": strconv.FormatInt(disk.Reserve(), 10),
			"dev.gvisor.filestore.grace":   strconv.Itoa(diskspace.Grace),
			"dev.gvisor.oom.threshold":     strconv.FormatInt(spec.KillAboveMB<<20, 10),
		},
		Mounts: r.mounts(spec, root),
		Process: &specs.Process{
			Args: args,
			Cwd:  "/",
			Env:  []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
			Capabilities: &specs.LinuxCapabilities{
				Bounding: rootCapabilities, Effective: rootCapabilities, Permitted: rootCapabilities,
			},
			Rlimits: []specs.POSIXRlimit{
				{Type: "RLIMIT_NOFILE", Soft: guestpb.MaxOpenFiles, Hard: guestpb.MaxOpenFiles},
				{Type: "RLIMIT_NPROC", Soft: guestpb.MaxProcesses, Hard: guestpb.MaxProcesses},
			},
		},
		Linux: &specs.Linux{
			// runsc makes no cgroup for this. It is what the guest is shown, and what its files may fill.
			Resources: &specs.LinuxResources{Memory: &specs.LinuxMemory{Limit: new(int64(spec.MemoryMB) << 20)}},
			Devices:   gpuDevices(spec.GPUs),
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.PIDNamespace},
				{Type: specs.IPCNamespace},
				{Type: specs.UTSNamespace},
				{Type: specs.MountNamespace},
				{Type: specs.NetworkNamespace, Path: spec.Network.Path()},
			},
		},
	})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(spec.Dir, "config.json"), config, 0o600)
}

func (r *Runtime) mounts(spec machine.Spec, emptyDir string) []specs.Mount {
	mounts := []specs.Mount{
		{Destination: guestpb.MountPoint, Type: "erofs", Source: spec.GuestImage, Options: []string{"ro"}},
		{
			Destination: guestpb.ImageMountPoint, Type: "erofs", Source: spec.RootImage,
			Options: []string{"ro", "nosuid", "noexec"},
		},
	}
	if !r.hasLayers() || spec.GPUs != nil {
		// An earlier build gives the writable layer its file only if it also starts a gofer. GPUs need
		// a gofer too, and that refuses to start with no mount to serve.
		empty := specs.Mount{Destination: "/dev/.empty", Type: "bind", Source: emptyDir, Options: []string{"ro"}}
		mounts = append(mounts, empty)
	}
	if spec.GPUs != nil {
		mounts = append(mounts, specs.Mount{
			Destination: guestpb.DriverMountPoint, Type: "erofs", Source: spec.GPUs.DriverImage, Options: []string{"ro"},
		})
	}
	shm := []string{"mode=1777", fmt.Sprintf("size=%dm", spec.MemoryMB/2)}
	return append(mounts, specs.Mount{Destination: "/dev/shm", Type: "tmpfs", Options: shm})
}
