//go:build e2e

package e2e

import (
	"errors"
	"net/netip"
	"os"
	"os/exec"
	goruntime "runtime"
	"syscall"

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
