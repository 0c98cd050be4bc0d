package build

import (
	"errors"
	"fmt"
	"runtime"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/guest/account"
	"skerry.dev/skerry/node/rootfs"
	"skerry.dev/skerry/proto/buildpb"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/guestpb"
)

const (
	maxLayers = 256
	// maxJSONBytes bounds an image's manifest and its configuration.
	maxJSONBytes = 4 << 20
)

// loadBase gives the build the stage that its first step starts from.
func (j *build) loadBase() (err error) {
	j.args = map[string]string{}
	j.stage = newStage(j.own(emptyImage(j.cfg, j.recipe.Tenant, j.log)))
	switch {
	case j.recipe.Image != "":
		if err := j.pull(j.recipe.Image, j.stage); err != nil {
			return fmt.Errorf("pulling %s: %w", j.recipe.Image, err)
		}
	case j.recipe.Archive != "":
		if err := j.loadArchive(j.stage); err != nil {
			return fmt.Errorf("reading the image archive: %w", err)
		}
	default:
		request := j.currentRequest()
		base := proto.CloneOf(request.Built.Template.Spec) // it says which installed image the template has
		base.Image = request.Base
		j.stage, err = j.loadTemplate(base)
		return err
	}
	if j.recipe.ImageDefaults {
		j.stage.useImageDefaults()
	}
	noteLeftOut(j.log, j.stage.config, j.recipe.ImageDefaults)
	if err := provision(j.stage.image.Tree); err != nil {
		return err
	}
	return j.checkVariables()
}

// noteLeftOut tells of what a container of the image would have, and the template will not.
func noteLeftOut(log *log, config v1.Config, keepsDefaults bool) {
	if config.User != "" && !keepsDefaults {
		log.note(levelWarn, "Left out the image's USER %.100s: the user is %q, unless a step sets another",
			config.User, account.Default)
	}
	if config.WorkingDir != "" && config.WorkingDir != "/" && !keepsDefaults {
		log.note(levelWarn, "Left out the image's WORKDIR %.200s: commands start in the user's home, "+
			"unless a step sets another directory", config.WorkingDir)
	}
	if len(config.Entrypoint) > 0 {
		log.note(levelWarn, "Left out the image's ENTRYPOINT %.200s: only a start command is run",
			quote(config.Entrypoint...))
	}
	if len(config.Cmd) > 0 {
		log.note(levelInfo, "Left out the image's CMD %.200s: only a start command is run", quote(config.Cmd...))
	}
	if check := config.Healthcheck; check != nil && len(check.Test) > 1 {
		log.note(levelInfo, "Left out the image's HEALTHCHECK: only a ready command is run")
	}
	if len(config.OnBuild) > 0 {
		log.note(levelWarn, "Left out the image's ONBUILD instructions: they run only under a Dockerfile's FROM")
	}
}

// loadTemplate reads the image that a template's spec names.
func (j *build) loadTemplate(spec *directorypb.MachineSpec) (*stage, error) {
	m, err := openImage(j.ctx, j.cfg, j.recipe.Tenant, j.log, spec)
	if err != nil {
		return nil, err
	}
	s := newStage(j.own(m))
	s.lineage = spec.Image.GetId()
	if spec.Image == nil {
		s.lineage, err = j.cfg.Host.Kept().RootFor(spec)
		return s, err
	}
	text, err := m.Tree.ReadFile(buildpb.SettingsFile, buildpb.MaxSettingsBytes)
	if err != nil {
		return nil, err
	}
	settings, err := buildpb.ParseSettings(text)
	if err != nil {
		return nil, err
	}
	proto.Merge(s.settings, settings)
	return s, nil
}

// useConfig takes an image's variables, and keeps the rest for those who want it.
func (s *stage) useConfig(config *v1.ConfigFile, layers int) error {
	isForLinux := config.OS == "" || config.OS == "linux"
	isForThisCPU := config.Architecture == "" || config.Architecture == runtime.GOARCH
	if !isForLinux || !isForThisCPU {
		return fmt.Errorf("it is for %.20s/%.20s, and sandboxes here are linux/%s",
			config.OS, config.Architecture, runtime.GOARCH)
	}
	if layers > maxLayers {
		return fmt.Errorf("it has more than %d layers", maxLayers)
	}
	s.config = config.Config
	for _, pair := range config.Config.Env {
		if name, value, _ := strings.Cut(pair, "="); name != "" && !strings.Contains(pair, "\x00") {
			s.settings.Env[name] = value
		}
	}
	return nil
}

// provision adds what the daemon and E2B's clients expect of an image.
func provision(tree *rootfs.Tree) error {
	root := treeRoot{tree}
	err := errors.Join(
		tree.Mkdir("/etc", rootfs.Attributes{Permissions: 0o755}),
		tree.Mkdir("/tmp", rootfs.Attributes{Permissions: 0o1777}),
		addMountPoints(tree),
		addHostname(tree),
		account.Add(root, "root"),
		account.Add(root, account.Default),
		// It takes effect if the image has sudo, or a step installs it.
		root.Write("/etc/sudoers.d/user", []byte(account.Default+" ALL=(ALL:ALL) NOPASSWD: ALL\n"), 0o440, 0, 0))
	if err != nil {
		return fmt.Errorf("making the image fit for a sandbox: %w", err)
	}
	return nil
}

// mountPoints are the directories that a runtime needs. gVisor would put an empty /tmp in memory.
var mountPoints = []string{"/proc", "/sys", "/dev", guestpb.MountPoint, "/tmp", "/tmp/.X11-unix"}

func addMountPoints(tree *rootfs.Tree) (err error) {
	for _, dir := range mountPoints {
		attributes := rootfs.Attributes{Permissions: 0o755}
		if strings.HasPrefix(dir, "/tmp") {
			attributes.Permissions = 0o1777
		}
		if !tree.Lstat(dir).IsDir() {
			err = errors.Join(err, tree.Mkdir(dir, attributes))
		}
	}
	return err
}

func addHostname(tree *rootfs.Tree) error {
	public := rootfs.Attributes{Permissions: 0o644}
	return errors.Join(
		tree.WriteFile("/etc/hostname", []byte("sandbox\n"), public),
		tree.WriteFile("/etc/hosts", []byte("127.0.0.1\tlocalhost sandbox\n::1\tlocalhost\n"), public))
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
