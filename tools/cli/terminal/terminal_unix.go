//go:build unix

package terminal

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"

	skerry "skerry.dev/skerry/sdk/go"
)

// EnableEscapes makes stdout and stderr obey ANSI escape sequences, which they do here already.
func EnableEscapes() (restore func()) { return func() {} }

// IsClosedPipe reports whether a write has failed because its reader has gone.
func IsClosedPipe(err error) bool { return errors.Is(err, syscall.EPIPE) }

// makeOutputRaw has nothing to do, since raw mode covers both directions here.
func makeOutputRaw() (restore func()) { return func() {} }

func keyboard() io.Reader { return os.Stdin }

func size() skerry.TerminalSize {
	columns, rows, _ := term.GetSize(int(os.Stdin.Fd())) // zeros stand for the default
	return skerry.TerminalSize{Columns: columns, Rows: rows}
}

// watchSize sends the terminal's size after each change, until ctx ends.
func watchSize(ctx context.Context) <-chan skerry.TerminalSize {
	changes := make(chan os.Signal, 1)
	signal.Notify(changes, syscall.SIGWINCH)
	sizes := make(chan skerry.TerminalSize)
	go func() {
		defer signal.Stop(changes)
		for {
			select {
			case <-ctx.Done():
				return
			case <-changes:
				sendSize(ctx, sizes, size())
			}
		}
	}()
	return sizes
}
