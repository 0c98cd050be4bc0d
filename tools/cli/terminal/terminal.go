// Package terminal connects the user's terminal to a command in a sandbox.
package terminal

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"

	skerry "skerry.dev/skerry/sdk/go"
)

// resetModes undoes what a program that was cut off may have left: the second screen, a hidden
// cursor, reports of the mouse, bracketed paste and colours.
const resetModes = "\x1b[?1047l\x1b[?25h\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?2004l\x1b[0m\r\n"

// Present reports whether stdin is a terminal.
func Present() bool { return term.IsTerminal(int(os.Stdin.Fd())) }

// Run is Sandbox.Exec on a terminal that mirrors stdin's. Every key goes to the
// command, Ctrl-C too. The terminal is as it was when this returns.
func Run(ctx context.Context, sandbox *skerry.Sandbox, opts skerry.CommandOptions) (exit skerry.Exit, err error) {
	// By default this signal would end the process at once, with the terminal raw.
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGQUIT)
	defer stop()
	changes := watchSize(ctx) // before the size is read, so that no change is missed

	stdin := int(os.Stdin.Fd())
	state, err := term.MakeRaw(stdin)
	if err != nil {
		return exit, fmt.Errorf("taking over the terminal: %w", err)
	}
	restoreOutput := makeOutputRaw()
	defer func() {
		wasCutOff := err != nil || exit.Signal != ""
		if wasCutOff && term.IsTerminal(int(os.Stdout.Fd())) {
			fmt.Print(resetModes)
		}
		restoreOutput()
		_ = term.Restore(stdin, state) // fails only if the terminal has gone
	}()

	env := map[string]string{"TERM": cmp.Or(os.Getenv("TERM"), "xterm-256color")}
	maps.Copy(env, opts.Env)
	opts.Env = env
	opts.Terminal = new(size())
	return sandbox.Exec(ctx, opts, skerry.Stdio{In: keyboard(), Out: os.Stdout, Resize: changes})
}

// sendSize gives up when ctx ends.
func sendSize(ctx context.Context, sizes chan<- skerry.TerminalSize, now skerry.TerminalSize) {
	select {
	case <-ctx.Done():
	case sizes <- now:
	}
}
