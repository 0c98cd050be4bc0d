// Package userns lets an ordinary user run a node, as root of a user namespace and with a mount
// namespace of its own. The network and the process IDs stay the host's.
//
// An agent can reach only the sandboxes of its own user namespace. So a small process, the holder,
// keeps the namespaces for as long as anything runs in them, and each new agent joins those.
package userns

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// cwdVariable carries the working directory, which joining a mount namespace loses.
const cwdVariable = "_SKERRY_CWD"

// Private, as the directory of Enter, gives namespaces that no other command joins.
const Private = "/proc/self"

// Inside reports whether this process is in a user namespace, where root is not the host's root.
var Inside = sync.OnceValue(func() bool {
	text, err := os.ReadFile("/proc/self/uid_map")
	return err == nil && !slices.Equal(strings.Fields(string(text)), []string{"0", "0", "4294967295"})
})

// Init has to come first in a program that calls Enter or Check. Those start the program again to
// play a part, and Init then does not return.
func Init() {
	var err error
	switch cwd, joined := os.LookupEnv(cwdVariable); {
	case os.Args[0] == holderName:
		err = hold()
	case os.Args[0] == trialName:
		err = try()
	case !joined:
		return
	default:
		os.Unsetenv(cwdVariable)
		if err = os.Chdir(cwd); err == nil {
			return
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Enter starts this program again, in the same process, inside the namespaces that belong to a
// directory. That need not exist. Enter returns only if it fails, or if this is root already.
func Enter(dir string) error {
	if os.Geteuid() == 0 {
		return nil
	}
	// The kernel lets only a process with one thread join a user namespace, which no Go program is.
	nsenter, err := findNsenter()
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cwd, err := os.Getwd()
	if err != nil || unix.Access(cwd, unix.X_OK) != nil {
		cwd = "/" // no relative path works as it is
	}
	holder, err := reachHolder(dir)
	if err != nil {
		return err
	}
	args := []string{nsenter, "-t", strconv.Itoa(holder), "-U", "-m", "--preserve-credentials", "--", self}
	err = syscall.Exec(nsenter, append(args, os.Args[1:]...), append(os.Environ(), cwdVariable+"="+cwd))
	return fmt.Errorf("running %s: %w", nsenter, err)
}

func findNsenter() (string, error) {
	path, err := exec.LookPath("nsenter")
	if err != nil {
		return "", &Obstacle{Cause: err.Error(), Fix: "install util-linux, which has it"}
	}
	return path, nil
}

// command starts this program under another name, as root of new user and mount namespaces.
func command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", args...)
	cmd.Args[0] = name
	cmd.Dir = "/"
	cmd.Env = []string{} // ours may hold secrets
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
		Setsid:      true,
	}
	return cmd
}

func readText(path string) string {
	text, _ := os.ReadFile(path) // a kernel without the file has no such setting
	return string(bytes.TrimSpace(text))
}
