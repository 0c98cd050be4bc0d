//go:build stockhost

package stockhost

import (
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"flag"
	"fmt"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"skerry.dev/skerry/tools/server/assets"
	"skerry.dev/skerry/tools/test/kvmlab/qemu"
)

// patience bounds a boot, a shutdown or a script, by this host's clock.
const patience = 90 * time.Minute

var hold = flag.Bool("hold", false, "after a failure, keep the machine running until Ctrl-C")

// A host is the emulated server.
type host struct {
	*testing.T
	microVMs bool
	dir      string
	key      ssh.Signer
	address  *net.TCPAddr
	machine  *qemu.Process
	client   *ssh.Client
}

// newHost boots a server on which `skerry setup` finds its parts ready.
func newHost(t *testing.T, microVMs bool) *host {
	h := &host{T: t, microVMs: microVMs}
	var err error
	h.dir, err = assets.ScratchDir()
	h.check(err)
	t.Cleanup(h.close)

	_, private, err := ed25519.GenerateKey(nil)
	h.check(err)
	h.key, err = ssh.NewSignerFromKey(private)
	h.check(err)
	block, err := ssh.MarshalPrivateKey(private, "")
	h.check(err)
	h.check(os.WriteFile(h.path("key"), pem.EncodeToMemory(block), 0o600))
	h.makeRoot()
	h.makePayload(ssh.MarshalAuthorizedKey(h.key.PublicKey()))
	h.boot()
	h.sh(`cp /mnt/skerry* .
		printf '[global]\nno-index = true\nfind-links = /mnt/wheels\ncompile = false\n' | sudo tee /etc/pip.conf
		echo SKERRY_EXTRA_IMAGES=none | sudo tee /etc/environment
		echo 'Defaults env_file=/etc/environment' | sudo tee /etc/sudoers.d/environment
		sudo mkdir /etc/skerry; echo SKERRY_POOL=1 | sudo tee /etc/skerry/environment`)
	h.equal(h.sh("stat --file-system --format=%T /sys/fs/cgroup"), "cgroup2fs")
	return h
}

func (h *host) path(name string) string { return filepath.Join(h.dir, name) }

func (h *host) boot() {
	port, err := net.Listen("tcp", "127.0.0.1:0")
	h.check(err)
	h.address = port.Addr().(*net.TCPAddr)
	port.Close() // for QEMU to take

	program := "qemu-system-x86_64"
	if h.microVMs {
		program = tools + "/lab-qemu/qemu-system-x86_64"
	}
	h.machine, err = qemu.Start(program, h.path("console"), slices.Concat(
		qemu.Hardware(6<<10, h.address, 22), qemu.InstructionClock,
		qemu.Disk(0, h.path("root"), false), qemu.Disk(1, h.path("payload"), true),
		[]string{
			"-kernel", tools + "/stock-host/vmlinuz", "-initrd", tools + "/stock-host/initrd.img",
			"-append", "root=/dev/vda console=ttyS0 quiet mitigations=off cryptomgr.notests",
		},
	))
	h.check(err)
	for began := time.Now(); h.connect() != nil; {
		if h.awaitEnd(time.Second) || time.Since(began) > patience {
			h.Fatal("the machine did not boot")
		}
	}
}

func (h *host) connect() error {
	conn, err := net.DialTCP("tcp", nil, h.address)
	if err != nil {
		return err
	}
	// QEMU accepts a connection whether or not the machine listens.
	hangUp := time.AfterFunc(time.Minute, func() { conn.Close() })
	defer hangUp.Stop()
	client, channels, requests, err := ssh.NewClientConn(conn, h.address.String(), &ssh.ClientConfig{
		User: "admin", Auth: []ssh.AuthMethod{ssh.PublicKeys(h.key)}, HostKeyCallback: ssh.InsecureIgnoreHostKey(),
	})
	if err != nil {
		return err
	}
	h.client = ssh.NewClient(client, channels, requests)
	return nil
}

func (h *host) awaitEnd(timeout time.Duration) bool {
	select {
	case <-h.machine.Done():
		return true
	case <-time.After(timeout):
		return false
	}
}

// reboot returns once Skerry is ready again.
func (h *host) reboot() {
	_, _ = h.try("sudo systemctl reboot") // which may cut the connection
	if !h.awaitEnd(patience) {
		h.Fatal("the machine did not shut down")
	}
	h.cutPower()
}

// cutPower loses all that the machine has not written, and returns once Skerry is ready again.
func (h *host) cutPower() {
	h.machine.Kill()
	h.client.Close()
	h.boot()
	h.awaitSkerry()
}

func (h *host) close() {
	defer os.RemoveAll(h.dir)
	if h.machine == nil {
		return
	}
	defer h.machine.Kill()
	if !h.Failed() {
		return
	}
	h.Logf("the end of the console:\n%s", h.machine.Console())
	journal, _ := h.try("sudo journalctl --no-pager --lines=60 --unit='skerry*'")
	h.Logf("the end of the journal:\n%s", journal)
	if *hold {
		fmt.Printf("The machine is still running: ssh -i %s -p %d admin@127.0.0.1\n", h.path("key"), h.address.Port)
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
		defer stop()
		<-ctx.Done()
	}
}

// try runs a script in Bash as the user admin, and returns all that it prints.
func (h *host) try(script string) (string, error) {
	if h.client == nil {
		return "", net.ErrClosed
	}
	session, err := h.client.NewSession()
	if err != nil {
		return "", err
	}
	defer session.Close()
	defer time.AfterFunc(patience, func() { h.client.Close() }).Stop()
	output, err := session.CombinedOutput("set -e -o pipefail\n" + script)
	return strings.TrimSpace(string(output)), err
}

func (h *host) sh(script string) string {
	h.Helper()
	output, err := h.try(script)
	if err != nil {
		h.Fatalf("%s\n%v:\n%s", script, err, output)
	}
	return output
}

// step says what is tested next. A failure ends the test, since each step builds on the last.
func (h *host) step(name string) {
	h.Helper()
	h.Log(time.Now().Format(time.TimeOnly), name)
}

func (h *host) check(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func (h *host) equal(got, want string) {
	h.Helper()
	if got != want {
		h.Fatalf("got %q, want %q", got, want)
	}
}

func (h *host) contains(text string, parts ...string) {
	h.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			h.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}
