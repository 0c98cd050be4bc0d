//go:build e2e

package e2e

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	goruntime "runtime"
	"syscall"
	"testing"

	"skerry.dev/skerry/node/host/netns"
)

const isolatedVariable = "SKERRY_TEST_ISOLATED"

// isolate runs the tests again in a network namespace of their own, and exits. Sandboxes
// go out from there, so nothing that a test tries can leave this machine.
func isolate() error {
	if os.Geteuid() != 0 {
		return nil // every test is skipped
	}
	if os.Getenv(isolatedVariable) != "" {
		return netns.Configure("lo", netip.Prefix{})
	}
	goruntime.LockOSThread() // Pdeathsig follows the thread
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env = append(os.Environ(), isolatedVariable+"=1")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		return err
	}
	os.Exit(cmd.ProcessState.ExitCode())
	return nil
}

// forwardFrom listens in another namespace until the test ends, and passes each connection on to
// an address in the tests' own. It returns the address that it listens on.
func forwardFrom(t *testing.T, ns *netns.Namespace, address, to string) string {
	t.Helper()
	var listener net.Listener
	err := ns.Do(func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go forwardConnection(client, to)
		}
	}()
	return listener.Addr().String()
}

func forwardConnection(client net.Conn, to string) {
	defer client.Close()
	server, err := net.Dial("tcp", to)
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	_, _ = io.Copy(client, server)
}
