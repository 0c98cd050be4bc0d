package setup

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/host/osthread"
	"skerry.dev/skerry/tools/server/assets"
)

const (
	// buildBytes is for the tools, the image's files and the image. Each extra image adds extraBytes.
	buildBytes   = 4 << 30
	extraBytes   = 2 << 30
	buildTimeout = 3 * time.Hour
	// setIDFile comes with a stock image that others can be built on.
	setIDFile = "setid.txt"
)

// caBundles are where distributions keep the certificate authorities that they trust.
var caBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt",
	"/etc/pki/tls/certs/ca-bundle.crt",
	"/etc/ssl/ca-bundle.pem",
	"/etc/ssl/cert.pem",
}

// build follows the same recipes as make. They need Debian's tools, so they run inside the seed, a
// minimal Debian root that ships with Skerry. They take nothing from the host but its kernel and its network.
func (j *job) build(ctx context.Context, parts []assets.Part) error {
	var names []string
	space := int64(buildBytes)
	for _, part := range parts {
		if err := j.mayReplace(part); err != nil {
			return err
		}
		names = append(names, string(part))
		if part.IsExtra() {
			space += extraBytes
		}
	}
	if _, err := os.Stat(j.Lib.Recipes()); err != nil {
		return fmt.Errorf("%w; install Skerry's package or the whole of its tarball, or in a checkout run `make build`", err)
	}
	if os.Geteuid() != 0 {
		return fmt.Errorf("that needs root or a user namespace, while --bundle needs neither: %w", j.NoRoot)
	}
	if err := j.assetDir.checkSpace(space); err != nil {
		return err
	}
	root, err := j.assetDir.stage()
	if err != nil {
		return err
	}
	j.say("Building from Debian's packages, which takes a few minutes: %s", strings.Join(names, ", "))
	if err := j.prepareRoot(root); err != nil {
		return err
	}
	if slices.ContainsFunc(parts, assets.Part.IsExtra) {
		if !j.canBuildOnInstalledImage() {
			names = slices.Insert(names, 0, string(assets.Image)) // for them alone
		} else if err := j.copyInstalledImage(root); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, buildTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "/bin/bash", append([]string{"/recipes/builder/run.sh"}, names...)...)
	cmd.Env = j.builderEnv()
	cmd.Stdout = j.Progress
	cmd.Stderr = j.Progress
	if err := runInside(root, cmd); err != nil {
		return fmt.Errorf("%w; if this host cannot reach Debian, PyPI and npm, use the mirror flags or --bundle", err)
	}

	for _, part := range parts {
		if err := j.installBuilt(part, filepath.Join(root, "out", string(part))); err != nil {
			return err
		}
	}
	return nil
}

// canBuildOnInstalledImage is false of another release's, which may lack what this one's recipes expect.
func (j *job) canBuildOnInstalledImage() bool {
	return j.Lib.Optional(assets.Image, setIDFile) != "" && !j.hasOtherRecipe(assets.Image)
}

// copyInstalledImage puts the stock image where its recipe would have.
func (j *job) copyInstalledImage(root string) error {
	return os.CopyFS(filepath.Join(root, "out", string(assets.Image)), os.DirFS(j.Lib.Folder(assets.Image)))
}

// installBuilt labels a folder that a recipe has made, and commits it.
func (j *job) installBuilt(part assets.Part, built string) error {
	if err := checkWhole(part, built); err != nil {
		return err
	}
	recipe, err := j.hashRecipe(part)
	if err != nil {
		return err
	}
	if err := writeText(built, recipeFile, recipe); err != nil {
		return err
	}
	if part == assets.Image || part.IsExtra() {
		if err := writeText(built, versionFile, j.now.Format(time.RFC3339)); err != nil {
			return err
		}
	}
	return j.commit(part, built)
}

// prepareRoot gives root the seed, the recipes, and what it needs to use this host's network.
func (j *job) prepareRoot(root string) error {
	// The image takes its files' modes from the recipe's.
	defer unix.Umask(unix.Umask(0o022))
	if err := unpackSeed(j.Lib.Seed(), root); err != nil {
		return fmt.Errorf("unpacking %s: %w", j.Lib.Seed(), err)
	}
	if err := os.CopyFS(filepath.Join(root, "recipes"), os.DirFS(j.Lib.Recipes())); err != nil {
		return err
	}
	hostFiles := map[string][]string{
		"etc/resolv.conf": {"/etc/resolv.conf"},
		"etc/hosts":       {"/etc/hosts"},
		"etc/hostname":    {"/dev/null"},
		"host-ca.pem":     append([]string{os.Getenv("SSL_CERT_FILE")}, caBundles...),
	}
	for name, sources := range hostFiles {
		if err := copyFirst(filepath.Join(root, name), sources); err != nil {
			return err
		}
	}
	return nil
}

// copyFirst copies the first of the sources that can be read, if any can.
func copyFirst(target string, sources []string) error {
	for _, source := range sources {
		if text, err := os.ReadFile(source); err == nil {
			return writeFile(target, 0o644, bytes.NewReader(text), int64(len(text)))
		}
	}
	return nil
}

// builderEnv has only the proxies and mirrors, since the rest of our environment may hold secrets.
func (j *job) builderEnv() []string {
	env := []string{}
	set := func(name, value string) {
		if value != "" {
			env = append(env, name+"="+value)
		}
	}
	for _, name := range []string{"http_proxy", "https_proxy", "no_proxy"} {
		set(name, os.Getenv(strings.ToUpper(name))) // apt knows only the lower case
		set(name, os.Getenv(name))
	}
	set("DEBIAN_MIRROR", j.Mirrors.Debian)
	set("DEBIAN_SECURITY_MIRROR", j.Mirrors.DebianSecurity)
	set("PIP_INDEX_URL", j.Mirrors.PyPI)
	set("npm_config_registry", j.Mirrors.NPM)
	if mirror, plain := strings.CutPrefix(j.Mirrors.PyPI, "http://"); plain {
		host, _, _ := strings.Cut(mirror, "/")
		set("PIP_TRUSTED_HOST", host[strings.LastIndex(host, "@")+1:])
	}
	return env
}

// runInside runs cmd with root as its root. However that or this process ends, the
// kernel then ends all that it has started, and undoes all that it has mounted.
func runInside(root string, cmd *exec.Cmd) error {
	cmd.Dir = "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Chroot:     root,
		Cloneflags: unix.CLONE_NEWPID,
		Pdeathsig:  unix.SIGKILL,
		Setsid:     true,
	}
	return osthread.Disposable(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return fmt.Errorf("making a mount namespace, for which a container needs --privileged: %w", err)
		}
		if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
			return fmt.Errorf("making mounts private: %w", err)
		}
		// mmdebstrap wants a root that is a mount, with programs and devices allowed.
		if err := unix.Mount(root, root, "", unix.MS_BIND, ""); err != nil {
			return fmt.Errorf("mounting %s: %w", root, err)
		}
		// A user namespace may not lift what the host has set, and can make no device anyway.
		err := unix.Mount("", root, "", unix.MS_BIND|unix.MS_REMOUNT, "")
		if err != nil && !errors.Is(err, unix.EPERM) {
			return fmt.Errorf("mounting %s: %w", root, err)
		}
		if err := bindDevices(root); err != nil {
			return err
		}
		return cmd.Run()
	})
}

func bindDevices(root string) error {
	for _, device := range []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"} {
		target := filepath.Join(root, device)
		if err := os.WriteFile(target, nil, 0o600); err != nil {
			return err
		}
		if err := unix.Mount(device, target, "", unix.MS_BIND, ""); err != nil {
			return fmt.Errorf("mounting %s: %w", target, err)
		}
	}
	return nil
}

func (j *job) hashRecipe(part assets.Part) (string, error) {
	sum := sha256.New()
	recipe := os.DirFS(filepath.Join(j.Lib.Recipes(), string(part)))
	err := fs.WalkDir(recipe, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := fs.ReadFile(recipe, name)
		fmt.Fprintf(sum, "%q %x\n", name, sha256.Sum256(text))
		return err
	})
	return fmt.Sprintf("%.10x", sum.Sum(nil)), err
}
