package build

import (
	"errors"
	"fmt"
	"runtime"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"skerry.dev/skerry/node/guest/account"
	"skerry.dev/skerry/node/rootfs"
	"skerry.dev/skerry/proto/buildpb"
	"skerry.dev/skerry/proto/guestpb"
)

const (
	maxLayers = 256
	// maxJSONBytes bounds an image's manifest and its configuration.
	maxJSONBytes = 4 << 20
)

// loadBase gives the build the tree and the settings that its first step starts from.
func (j *build) loadBase() error {
	j.useImage(emptyImage(j.cfg, j.recipe.Tenant, j.log))
	j.args = map[string]string{}
	j.settings = &buildpb.Settings{Format: buildpb.Format, Env: map[string]string{}}
	var err error
	switch {
	case j.recipe.Image != "":
		if err = j.pull(); err != nil {
			return fmt.Errorf("pulling %s: %w", j.recipe.Image, err)
		}
	case j.recipe.Archive != "":
		if err = j.loadArchive(); err != nil {
			return fmt.Errorf("reading the image archive: %w", err)
		}
	default:
		return j.loadTemplate()
	}
	if err := provision(j.image.Tree); err != nil {
		return fmt.Errorf("making the image fit for a sandbox: %w", err)
	}
	return j.checkVariables()
}

func (j *build) loadTemplate() error {
	base := j.currentRequest().Base
	m, err := openImage(j.ctx, j.cfg, j.recipe.Tenant, j.log, base)
	if err != nil {
		return err
	}
	j.useImage(m)
	j.lineage = base.GetId()
	if base == nil {
		j.lineage = j.cfg.Host.InstalledRoot()
		return nil
	}
	text, err := j.image.Tree.ReadFile(buildpb.SettingsFile, buildpb.MaxSettingsBytes)
	if err != nil {
		return err
	}
	j.settings, err = buildpb.ParseSettings(text)
	if err == nil && j.settings.Env == nil {
		j.settings.Env = map[string]string{}
	}
	return err
}

// useConfig takes an image's variables. Its user, directory and command are a container's.
func (j *build) useConfig(config *v1.ConfigFile, layers int) error {
	isForLinux := config.OS == "" || config.OS == "linux"
	isForThisCPU := config.Architecture == "" || config.Architecture == runtime.GOARCH
	if !isForLinux || !isForThisCPU {
		return fmt.Errorf("it is for %.20s/%.20s, and sandboxes here are linux/%s",
			config.OS, config.Architecture, runtime.GOARCH)
	}
	if layers > maxLayers {
		return fmt.Errorf("it has more than %d layers", maxLayers)
	}
	for _, pair := range config.Config.Env {
		if name, value, _ := strings.Cut(pair, "="); name != "" && !strings.Contains(pair, "\x00") {
			j.settings.Env[name] = value
		}
	}
	return nil
}

// provision adds what the daemon and E2B's clients expect of an image.
func provision(tree *rootfs.Tree) error {
	var err error
	for _, dir := range []string{"/etc", "/proc", "/sys", "/dev", guestpb.MountPoint} {
		err = errors.Join(err, tree.Mkdir(dir, rootfs.Attributes{Permissions: 0o755}))
	}
	// gVisor would put an empty /tmp in memory.
	for _, dir := range []string{"/tmp", "/tmp/.X11-unix"} {
		err = errors.Join(err, tree.Mkdir(dir, rootfs.Attributes{Permissions: 0o1777}))
	}
	root := treeRoot{tree}
	return errors.Join(err, account.Add(root, "root"), account.Add(root, account.Default),
		root.Write("/etc/hostname", []byte("sandbox\n"), 0o644, 0, 0),
		root.Write("/etc/hosts", []byte("127.0.0.1\tlocalhost sandbox\n::1\tlocalhost\n"), 0o644, 0, 0),
		// It takes effect if the image has sudo, or a step installs it.
		root.Write("/etc/sudoers.d/user", []byte(account.Default+" ALL=(ALL:ALL) NOPASSWD: ALL\n"), 0o440, 0, 0))
}

// treeRoot implements account.Root.
type treeRoot struct{ *rootfs.Tree }

func (t treeRoot) Files(dir string) []string { return t.Names(dir) }

func (t treeRoot) Read(name string) ([]byte, error) { return t.ReadFile(name, account.MaxTableSize) }

func (t treeRoot) Write(name string, data []byte, mode, uid, gid uint32) error {
	return t.WriteFile(name, data, rootfs.Attributes{Permissions: mode, UID: uid, GID: gid})
}

func (t treeRoot) Mkdir(name string, uid, gid uint32) error {
	return t.Tree.Mkdir(name, rootfs.Attributes{Permissions: 0o755, UID: uid, GID: gid})
}
