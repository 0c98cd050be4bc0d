//go:build e2e

package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/tools/ops/shell"
	"skerry.dev/skerry/tools/server/assets"
	"skerry.dev/skerry/tools/test/kvmlab/qemu"
	"skerry.dev/skerry/tools/test/need"
)

// This runs Docker on a microVM's kernel, init and daemon, under QEMU. It is no test of Firecracker
// or of its snapshots: the guest is only told what it would be told around one.
func TestDockerOnTheMicroVMsKernel(t *testing.T) {
	long(t)
	t.Parallel()
	w := world{T: t}
	lib := filepath.Join(repo, "lib", "skerry")
	need.Built(t, lib+"/docker", "image-docker")
	need.Program(t, "qemu-system-x86_64")
	m, err := qemu.Boot(t.Context(), qemu.Config{
		Lib: assets.Dir(lib), Image: lib + "/docker/" + assets.RootImageFile, Dir: t.TempDir(), MemoryMB: 1024, DiskMB: 512,
	})
	w.check(err)
	defer m.Close()
	sh := func(script string) string {
		t.Helper()
		var output strings.Builder
		if err := shell.Run(t.Context(), m.Client, &output, "bash", "-ec", script); err != nil {
			t.Fatalf("%s\ngave %q, %v\n%s", script, &output, err, m.Console())
		}
		return strings.TrimSpace(output.String())
	}
	control := guestpb.NewControlClient(m.Client, shell.URL)
	_, err = control.Prepare(t.Context(), &guestpb.PrepareRequest{MemoryMb: 1024, StartServices: true})
	w.check(err)
	busyBox, err := os.Open(filepath.Join(registryTools, "busybox"))
	w.check(err)
	resp, err := m.Client.Post(shell.URL+"/files?path=root/bin/busybox", "application/octet-stream", busyBox)
	w.check(err)
	resp.Body.Close()
	w.equal(resp.StatusCode, http.StatusOK)

	// Under emulation dockerd may give up on containerd, and a client then has it started again.
	sh("for i in $(seq 20); do ! docker ps || exit 0; sleep 5; done; cat /var/log/docker.log; false")
	w.equal(sh("docker info -f '{{.Driver}}'; stat -fc %T /var/lib/docker"), "overlay2\next2/ext3")
	sh(`cd root; chmod +x bin/busybox; mkdir tmp
		printf 'FROM scratch\nCOPY . /\nRUN ["/bin/busybox", "--install", "-s", "/bin"]' >Dockerfile
		docker build -t ` + busyBoxImage + " .")
	w.contains(sh(composeUp), "\nup")

	const client = "docker exec project-client-1 "
	// QEMU's gateway answers a ping. Nothing gets past it, so the listener's connection is never made.
	const works = client + `sh -c 'wget -qO- web; ping -c1 10.0.2.2 >/dev/null'
		curl -sS localhost:8080 10.0.2.15:8080
		before=$(` + client + `tail -1 /tmp/echoed)
		` + client + `sh -c "until [ \$(tail -1 /tmp/echoed) != $before ]; do :; done"
		docker inspect -f '{{.RestartCount}}' project-client-1`
	w.equal(sh(works), "served\nserved\nserved\n0")
	w.contains(sh("sudo iptables -t nat -S POSTROUTING -v | grep -v -- '-c 0 0'"), "MASQUERADE")
	sh(`sudo iptables -I DOCKER-USER -d 192.0.2.1 -j DROP
		docker run -di --name listener ` + busyBoxImage + ` sh -c 'nc 192.0.2.1 80 2>&1'
		until docker exec listener netstat -tn | grep -q SYN_SENT; do :; done`)

	_, err = control.Mark(t.Context(), &guestpb.MarkRequest{Name: "fork", HoldProcesses: true})
	w.check(err)
	_, err = control.Refresh(t.Context(), &guestpb.RefreshRequest{Mark: "fork", Address: "10.0.2.15/24"})
	w.check(err)
	w.contains(sh("docker wait listener; docker logs listener"), "connection abort")
	w.equal(sh(works), "served\nserved\nserved\n0")
}
