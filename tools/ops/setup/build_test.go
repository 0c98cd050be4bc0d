package setup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"skerry.dev/skerry/tools/server/assets"
	"skerry.dev/skerry/tools/test/need"
)

// newBuildHost has the real seed. The real recipes need the network, so script stands in for them.
func newBuildHost(t *testing.T, script string) *host {
	seed, _ := filepath.Abs("../../../lib/skerry/seed")
	need.Root(t)
	need.Built(t, seed, "seed")
	h := newHost(t)
	h.cfg.Images = true
	h.check(os.Symlink(seed, filepath.Join(string(h.cfg.Lib), "seed")))
	h.write("recipes/builder/run.sh", "set -e\n"+script)
	h.write("recipes/image/build.sh", "first")
	h.write("recipes/kernel/build.sh", "first")
	return h
}

func TestBuildsRunInTheSeed(t *testing.T) {
	t.Setenv("SKERRY_ADMIN_KEY", "hush")
	t.Setenv("HTTPS_PROXY", "http://127.0.0.1:1")
	h := newBuildHost(t, `mount -t proc proc /proc
		for part; do mkdir -p /out/$part; (cd /out/$part && touch vmlinux modules.cpio); done
		{ echo "process $$"; apt-get --version; env; } >/out/image/rootfs.erofs`)
	h.cfg.Mirrors.PyPI = "http://me:key@127.0.0.1:2/simple"
	h.run()
	image := h.read(assets.Image, assets.RootImageFile)
	wanted := []string{"process 1\napt 3.", "https_proxy=http://127.0.0.1:1", "PIP_TRUSTED_HOST=127.0.0.1:2\n"}
	for _, want := range wanted {
		if !strings.Contains(image, want) || strings.Contains(image, "hush") {
			t.Fatalf("want %q and no secret in %s", want, image)
		}
	}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	h.check(err)
	h.equal(strings.Contains(string(mounts), h.assetDir), false)

	// An upgrade brings another recipe, which fails. The image that works stays.
	h.write("recipes/image/build.sh", "second")
	h.write("recipes/builder/run.sh", "exit 3")
	parts, err := Run(t.Context(), h.cfg)
	h.check(err)
	h.equal(!parts[0].Changed && strings.Contains(parts[0].Note, "--rebuild"), true)
	h.cfg.Rebuild = true
	h.fails("exit status 3")
}

func TestExtraImagesAreBuiltOnThisReleasesImage(t *testing.T) {
	h := newBuildHost(t, `for part; do
			mkdir -p /out/$part; cd /out/$part; touch vmlinux modules.cpio setid.txt
			cat /recipes/$part/build.sh >rootfs.erofs
			[ $part != desktop ] || grep . /out/image/rootfs.erofs >>rootfs.erofs
		done`)
	h.cfg.Extras = []assets.Part{"desktop"}
	_, err := Run(t.Context(), h.cfg)
	h.equal(strings.Contains(fmt.Sprint(err), "building the extra images"), true) // it has no recipe yet
	h.equal(h.read(assets.Image, assets.RootImageFile), "first")

	h.write("recipes/desktop/build.sh", "on ")
	h.equal(len(h.run()), 1)
	h.equal(strings.TrimSpace(h.read("desktop", assets.RootImageFile)), "on first")

	// After an upgrade, the installed image stays as it is.
	h.write("recipes/image/build.sh", "second")
	h.check(os.Remove(filepath.Join(h.assetDir, "desktop")))
	h.equal(len(h.run()), 1)
	h.equal(strings.TrimSpace(h.read("desktop", assets.RootImageFile)), "on second")
	h.equal(h.read(assets.Image, assets.RootImageFile), "first")
}

func TestAnInterruptedBuildLeavesNothing(t *testing.T) {
	h := newBuildHost(t, "trap '' TERM INT; mount -t tmpfs none /tmp; sleep 600 & echo started; wait")
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	h.cfg.Progress = onWord{"started", interrupt}
	// Run returns only once the sleeper has let go of the output.
	_, err := Run(ctx, h.cfg)
	h.equal(errors.Is(err, context.Canceled), true)
	h.equal(h.contents(), "[]")
}

type onWord struct {
	word string
	do   func()
}

func (w onWord) Write(p []byte) (int, error) {
	if strings.Contains(string(p), w.word) {
		w.do()
	}
	return io.Discard.Write(p)
}
