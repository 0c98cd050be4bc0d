//go:build e2e

package e2e

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	skerry "skerry.dev/skerry/sdk/go"
)

// A bareHost is a root of its own, with nothing of this machine's but the kernel. It has
// no checkout, no C library, and no program but BusyBox under that one name.
type bareHost struct {
	world
	root   string
	holder int // a process in its mount namespace
}

func newBareHost(w world) *bareHost {
	h := &bareHost{world: w, root: w.TempDir()}
	h.dir = h.path("var/lib/skerry")
	// State is on a mount of its own, as on a data disk, so nothing can be hard-linked into it.
	holder := exec.Command("unshare", "--mount", "sh", "-ec", `
		mount --bind "$0" "$0"; cd "$0"; chmod 0755 .
		mkdir -p dev etc old proc sys tmp var/tmp var/lib/skerry; cp "$1" busybox
		mount -t proc proc proc; mount --rbind /dev dev; mount --rbind /sys sys; mount --bind var/lib/skerry var/lib/skerry
		pivot_root . old; /busybox umount -l /old; echo ready; exec /busybox cat`,
		h.root, filepath.Join(repo, ".tools", "registry", "busybox"))
	holder.Stderr = os.Stderr
	stdin, err := holder.StdinPipe()
	w.check(err)
	stdout, err := holder.StdoutPipe()
	w.check(err)
	w.check(holder.Start())
	w.Cleanup(func() {
		stdin.Close()
		_ = holder.Wait()
	})
	_, err = bufio.NewReader(stdout).ReadString('\n')
	w.check(err)
	h.holder = holder.Process.Pid
	return h
}

func (h *bareHost) path(name string) string { return filepath.Join(h.root, name) }

// enter returns the arguments with which nsenter runs a command there, with no variable of ours.
func (h *bareHost) enter(command ...string) []string {
	return append([]string{"--mount", "--target", strconv.Itoa(h.holder), "/busybox", "env", "-i"}, command...)
}

func (h *bareHost) inside(command ...string) string {
	h.Helper()
	return h.exec("nsenter", h.enter(command...)...)
}

// serve starts `skerry serve` on its default directory, until the function that it returns is called.
func (h *bareHost) serve(program string, flags ...string) (stop func()) {
	h.Helper()
	log, err := os.Create(filepath.Join(h.TempDir(), "log"))
	h.check(err)
	defer log.Close()
	cmd := exec.Command("nsenter", h.enter(append([]string{program, "serve"}, flags...)...)...)
	cmd.Stdout, cmd.Stderr = log, log
	h.check(cmd.Start())
	ended := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(ended)
	}()
	stop = func() {
		_ = cmd.Process.Signal(syscall.SIGTERM) // it may have ended
		<-ended
	}
	h.Cleanup(func() {
		stop()
		if h.Failed() {
			text, _ := os.ReadFile(log.Name())
			h.Logf("%s serve:\n%s", program, text)
		}
	})

	var text []byte
	h.eventually("the env file is written", func() bool {
		select {
		case <-ended:
			h.Fatalf("%s serve ended: %v", program, cmd.ProcessState)
		default:
		}
		text, _ = os.ReadFile(filepath.Join(h.dir, "env"))
		return text != nil
	})
	h.env = map[string]string{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(strings.TrimSpace(strings.TrimPrefix(line, "export ")), "=")
		h.env[name] = value
	}
	h.client = skerry.New(h.url(), h.env["E2B_API_KEY"])
	h.admin = skerry.New(h.url(), h.env["SKERRY_ADMIN_KEY"]).Admin()
	return stop
}
