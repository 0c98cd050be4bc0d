package userns

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

// EnterWithManyIDs is Enter, for a user namespace that also has the user's subordinate IDs, and so
// can give files to other owners. No other command joins it.
func EnterWithManyIDs() error {
	if os.Geteuid() == 0 {
		return nil
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if err := Check(); err != nil {
		return err
	}
	args := []string{"unshare", "--map-auto", "--map-root-user", "--"}
	trial := exec.Command(args[0], append(args[1:], "true")...)
	if output, err := trial.CombinedOutput(); err != nil {
		return &Obstacle{
			Cause: fmt.Sprintf("this user has no subordinate IDs (%v: %s)", err, bytes.TrimSpace(output)),
			Fix:   "install uidmap and util-linux 2.38 or later, and give the user 65,536 IDs in /etc/subuid and /etc/subgid",
		}
	}
	err = syscall.Exec(trial.Path, append(append(args, self), os.Args[1:]...), os.Environ())
	return fmt.Errorf("running %s: %w", trial.Path, err)
}
