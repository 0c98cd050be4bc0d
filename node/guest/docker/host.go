package docker

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/guest/spawn"
)

const (
	searchPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

	configFile      = "/etc/docker/daemon.json"
	defaultDataRoot = "/var/lib/docker"
	socketFile      = "/var/run/docker.sock"
	pidFile         = "/var/run/docker.pid"

	// runDir is where dockerd keeps what lasts only until a reboot.
	runDir     = "/var/run/docker"
	notifyFile = runDir + "/skerry-notify.sock"
	// toolsDir is first on dockerd's PATH.
	toolsDir = runDir + "/skerry-bin"

	// diskMarker is in a data root that was empty when it was given its mount.
	diskMarker = ".skerry-disk"
)

// config is what matters to us of the user's daemon.json.
type config struct {
	DataRoot     string  `json:"data-root"`
	CgroupParent *string `json:"cgroup-parent"`
}

// readConfig leaves it to dockerd to say what is wrong with the file.
func readConfig(path string) config {
	var c config
	text, _ := os.ReadFile(path)
	_ = json.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), &c)
	c.DataRoot = cmp.Or(c.DataRoot, defaultDataRoot)
	return c
}

// A host is what dockerd needs of the sandbox.
type host struct {
	spawner   *spawn.Spawner
	mountDisk func(dir string) error

	cgroup string // empty until the work of the first start has been done
}

// prepare returns the command that runs dockerd, for the daemon.json that there is now.
func (h *host) prepare() (*exec.Cmd, error) {
	program, err := findProgram("dockerd")
	if err != nil {
		return nil, err
	}
	if h.cgroup == "" {
		if err := errors.Join(resetRunDirs(), preferLegacyFirewall()); err != nil {
			return nil, err
		}
		if h.cgroup, err = h.spawner.Delegate("docker"); err != nil {
			return nil, err
		}
	}
	c := readConfig(configFile)
	if err := h.mountDataRoot(c.DataRoot); err != nil {
		return nil, fmt.Errorf("preparing %s: %w", c.DataRoot, err)
	}
	cmd := exec.Command(program)
	if c.CgroupParent == nil { // dockerd refuses a setting that it is given twice
		cmd.Args = append(cmd.Args, "--cgroup-parent="+h.cgroup)
	}
	cmd.Dir = "/"
	cmd.Env = []string{"PATH=" + toolsDir + ":" + searchPath, "HOME=/root"}
	return cmd, nil
}

// resetRunDirs keeps these in memory, as a host does. /run itself is on the disk, and after a
// boot from that has the state of processes that are gone.
func resetRunDirs() error {
	_ = os.Remove(pidFile) // there is rarely one
	for _, dir := range []string{runDir, "/run/containerd"} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		if err := unix.Mount("tmpfs", dir, "tmpfs", unix.MS_NOSUID, "mode=0711"); err != nil {
			return fmt.Errorf("mounting %s: %w", dir, err)
		}
	}
	return nil
}

// preferLegacyFirewall has dockerd use iptables-legacy, since gVisor has no nftables.
func preferLegacyFirewall() error {
	if err := os.Mkdir(toolsDir, 0o700); err != nil {
		return err
	}
	for _, name := range []string{"iptables", "ip6tables"} {
		legacy, err := findProgram(name + "-legacy")
		if err != nil {
			continue // the image has only one kind
		}
		if err := os.Symlink(legacy, filepath.Join(toolsDir, name)); err != nil {
			return err
		}
	}
	return nil
}

// mountDataRoot lets dockerd keep images as overlays, which cannot be done on the root, itself an
// overlay. It leaves alone a directory that is on another file system, or that the image has filled.
func (h *host) mountDataRoot(dir string) error {
	if err := os.MkdirAll(dir, 0o710); err != nil {
		return err
	}
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil || stat.Type != unix.OVERLAYFS_SUPER_MAGIC {
		return err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	marker := filepath.Join(dir, diskMarker)
	if _, err := os.Stat(marker); errors.Is(err, fs.ErrNotExist) && len(entries) > 0 {
		return nil
	}
	if err := os.WriteFile(marker, nil, 0o600); err != nil {
		return err
	}
	return h.mountDisk(dir)
}
