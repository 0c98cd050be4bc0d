//go:build stockhost

package stockhost

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"skerry.dev/skerry/tools/server/assets"
	"skerry.dev/skerry/tools/server/runtimes"
)

const (
	repo  = "../../.."
	tools = repo + "/.tools"
	lib   = assets.Dir(repo + "/lib/skerry")
)

// makeRoot copies the server's disk, and adds the parts that `skerry setup` would build or
// download. The machine has no network, and building them would take it hours.
func (h *host) makeRoot() {
	h.local("cp", "--sparse=always", tools+"/stock-host/root.ext4", h.path("root"))
	parts := map[assets.Part][]string{
		assets.Image:  {tools + "/small-image/rootfs.erofs"},
		assets.Kernel: {lib.Kernel(), lib.Modules()},
	}
	if h.microVMs {
		parts[assets.Firecracker] = []string{os.Getenv(runtimes.FirecrackerVariable), os.Getenv(runtimes.JailerVariable)}
	}
	const dir = "/var/lib/skerry-assets"
	script := "mkdir " + dir + "\n"
	for part, files := range parts {
		script += fmt.Sprintf("cd %s\nmkdir %s\ncd %[2]s\n", dir, part)
		for i, name := range part.Needs() {
			script += fmt.Sprintf("write %q %s\n", files[i], name)
		}
	}
	h.check(os.WriteFile(h.path("script"), []byte(script), 0o600))
	h.local("debugfs", "-w", "-f", h.path("script"), h.path("root"))
}

// makePayload packs the disk that the server mounts on /mnt.
func (h *host) makePayload(authorizedKey []byte) {
	dir := h.path("mnt")
	h.check(os.Mkdir(dir, 0o755))
	h.check(os.WriteFile(filepath.Join(dir, "key.pub"), authorizedKey, 0o644))
	h.local("sh", "-ec", `cp "$1"/dist/*_amd64.deb "$1"/dist/*.whl "$0"
		cp "$1"/.tools/old-package/skerry.deb "$0"/old.deb
		cp -rL "$1"/.tools/sdk-wheels "$0"/wheels`, dir, repo)
	h.local("go", "test", "-c", "-o", dir, repo+"/node/host/cgroup", repo+"/node/host/hostmem", repo+"/node/instance")
	h.local("mkfs.erofs", "--quiet", "--all-root", h.path("payload"), dir)
}

// local runs a program outside the machine.
func (h *host) local(program string, args ...string) {
	h.Helper()
	if output, err := exec.CommandContext(h.Context(), program, args...).CombinedOutput(); err != nil {
		h.Fatalf("%s %s: %v\n%s", program, strings.Join(args, " "), err, output)
	}
}
