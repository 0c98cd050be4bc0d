package cmdline

import (
	"context"
	"fmt"
	"syscall"
)

// Interrupted is the cause of a command's context that a signal has ended.
type Interrupted syscall.Signal

func (i Interrupted) Error() string { return syscall.Signal(i).String() + " signal received" }

// Is makes an interruption count as a cancellation.
func (i Interrupted) Is(target error) bool { return target == context.Canceled }

// ExitCode ends the process, with nothing more to say.
type ExitCode int

func (c ExitCode) Error() string { return fmt.Sprint("exit code ", int(c)) }
