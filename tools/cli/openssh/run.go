package openssh

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"skerry.dev/skerry/tools/cli/cmdline"
)

// Run puts ssh in this process's place, so that it has our signals and our exit code. Windows
// cannot do that, and there it returns a cmdline.ExitCode.
func Run(args []string) error {
	path, err := exec.LookPath("ssh")
	if err != nil {
		return fmt.Errorf("install OpenSSH's client, or use `skerry sandbox shell`: %w", err)
	}
	if runtime.GOOS != "windows" {
		return syscall.Exec(path, append([]string{"ssh"}, args...), os.Environ())
	}
	ssh := exec.Command(path, args...)
	ssh.Stdin, ssh.Stdout, ssh.Stderr = os.Stdin, os.Stdout, os.Stderr
	err = ssh.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return cmdline.ExitCode(exit.ExitCode())
	}
	return err
}
