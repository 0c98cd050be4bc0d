package terminal

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/windows"
	"golang.org/x/term"

	skerry "skerry.dev/skerry/sdk/go"
)

const (
	// sizePoll is how often the size is read, since no signal tells of a change.
	sizePoll = 250 * time.Millisecond
	ctrlZ    = 0x1a
)

// EnableEscapes makes stdout and stderr obey ANSI escape sequences, if they are a console.
func EnableEscapes() (restore func()) {
	const mode = windows.ENABLE_PROCESSED_OUTPUT | windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING
	restoreStdout := addMode(os.Stdout, mode)
	restoreStderr := addMode(os.Stderr, mode)
	return func() {
		// In reverse order, since the two are usually one console.
		restoreStderr()
		restoreStdout()
	}
}

// IsClosedPipe reports whether a write has failed because its reader has gone.
func IsClosedPipe(err error) bool {
	return errors.Is(err, windows.ERROR_BROKEN_PIPE) || errors.Is(err, windows.ERROR_NO_DATA)
}

// makeOutputRaw keeps a line feed from also returning the cursor, as full-screen programs expect.
func makeOutputRaw() (restore func()) {
	return addMode(os.Stdout, windows.DISABLE_NEWLINE_AUTO_RETURN)
}

// addMode leaves a file alone that is not a console, or one too old for the mode.
func addMode(file *os.File, mode uint32) (restore func()) {
	console := windows.Handle(file.Fd())
	var old uint32
	if err := windows.GetConsoleMode(console, &old); err != nil {
		return func() {}
	}
	_ = windows.SetConsoleMode(console, old|mode)
	return func() { _ = windows.SetConsoleMode(console, old) }
}

func keyboard() io.Reader { return consoleKeys{} }

// consoleKeys reads stdin, and passes on Ctrl-Z, which package os reports as the end of a console's input.
type consoleKeys struct{}

func (consoleKeys) Read(p []byte) (int, error) {
	n, err := os.Stdin.Read(p)
	if n == 0 && len(p) > 0 && errors.Is(err, io.EOF) {
		p[0] = ctrlZ
		return 1, nil
	}
	return n, err
}

// size asks the output, since a console's input has no size.
func size() skerry.TerminalSize {
	for _, file := range []*os.File{os.Stdout, os.Stderr} {
		if columns, rows, err := term.GetSize(int(file.Fd())); err == nil {
			return skerry.TerminalSize{Columns: columns, Rows: rows}
		}
	}
	return skerry.TerminalSize{} // zeros stand for the default
}

// watchSize sends the terminal's size after each change, until ctx ends.
func watchSize(ctx context.Context) <-chan skerry.TerminalSize {
	last := size()
	sizes := make(chan skerry.TerminalSize)
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(sizePoll):
			}
			if now := size(); now != last {
				last = now
				sendSize(ctx, sizes, now)
			}
		}
	}()
	return sizes
}
