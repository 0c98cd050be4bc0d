// Package terminal lends the user's terminal to a command in a sandbox.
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
	changes := make(chan os.Signal, 1)
	signal.Notify(changes, syscall.SIGWINCH)
	defer signal.Stop(changes)

	stdin := int(os.Stdin.Fd())
	state, err := term.MakeRaw(stdin)
	if err != nil {
		return exit, fmt.Errorf("taking over the terminal: %w", err)
	}
	defer func() {
		if (err != nil || exit.Signal != "") && term.IsTerminal(int(os.Stdout.Fd())) {
			fmt.Print(resetModes)
		}
		_ = term.Restore(stdin, state) // fails only if the terminal has gone
	}()

	env := map[string]string{"TERM": cmp.Or(os.Getenv("TERM"), "xterm-256color")}
	maps.Copy(env, opts.Env)
	opts.Env, opts.Terminal = env, new(sizeOf(stdin))
	sizes := make(chan skerry.TerminalSize)
	go forwardSizes(ctx, stdin, changes, sizes)
	return sandbox.Exec(ctx, opts, skerry.Stdio{In: os.Stdin, Out: os.Stdout, Resize: sizes})
}

func sizeOf(fd int) skerry.TerminalSize {
	columns, rows, _ := term.GetSize(fd) // zeros stand for the default
	return skerry.TerminalSize{Columns: columns, Rows: rows}
}

func forwardSizes(ctx context.Context, fd int, changes <-chan os.Signal, sizes chan<- skerry.TerminalSize) {
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-changes:
			select {
			case <-ctx.Done():
			case sizes <- sizeOf(fd):
			}
		}
	}
}
