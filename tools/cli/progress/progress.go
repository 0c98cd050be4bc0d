// Package progress shows on a terminal that long work is going on.
package progress

import (
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/term"
)

// redrawEvery is also how long work goes on before it is shown.
const redrawEvery = 250 * time.Millisecond

// A Line is one line that is redrawn until Stop. Its methods are safe for concurrent use.
type Line struct {
	done, total atomic.Int64
	stop        func()
}

// Start shows nothing unless out is a terminal. what has to be printable.
func Start(out io.Writer, what string) *Line {
	l := &Line{stop: func() {}}
	file, ok := out.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) || os.Getenv("TERM") == "dumb" {
		return l
	}
	stopped := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() { l.draw(file, what, stopped) })
	l.stop = sync.OnceFunc(func() {
		close(stopped)
		drawing.Wait()
	})
	return l
}

// Expect says how many bytes the work has in all.
func (l *Line) Expect(total int64) { l.total.Store(total) }

// Write counts bytes as done.
func (l *Line) Write(p []byte) (int, error) {
	l.done.Add(int64(len(p)))
	return len(p), nil
}

// Bytes returns how many have been counted.
func (l *Line) Bytes() int64 { return l.done.Load() }

// Stop clears the line. It may be repeated.
func (l *Line) Stop() { l.stop() }

func (l *Line) draw(terminal *os.File, what string, stopped <-chan struct{}) {
	const clear = "\r\x1b[K"
	ticker := time.NewTicker(redrawEvery)
	defer ticker.Stop()
	began := time.Now()
	for drawn := false; ; drawn = true {
		select {
		case <-stopped:
			if drawn {
				fmt.Fprint(terminal, clear)
			}
			return
		case <-ticker.C:
		}
		text := []rune(what + ": " + l.describe(time.Since(began)))
		if width, _, err := term.GetSize(int(terminal.Fd())); err == nil && width > 0 {
			text = text[max(0, len(text)-width+1):] // a line that wraps cannot be redrawn
		}
		fmt.Fprint(terminal, clear+string(text))
	}
}

func (l *Line) describe(elapsed time.Duration) string {
	done, total := l.done.Load(), l.total.Load()
	rate := Size(int64(float64(done)/elapsed.Seconds())) + "/s"
	switch {
	case total > 0:
		return fmt.Sprintf("%s of %s, %s", Size(done), Size(total), rate)
	case done > 0:
		return Size(done) + ", " + rate
	}
	return fmt.Sprintf("%.0f s", elapsed.Seconds())
}

// Size writes a number of bytes for people.
func Size(bytes int64) string {
	switch n := float64(bytes); {
	case n >= 1e9:
		return fmt.Sprintf("%.1f GB", n/1e9)
	case n >= 1e6:
		return fmt.Sprintf("%.1f MB", n/1e6)
	case n >= 1e3:
		return fmt.Sprintf("%.1f kB", n/1e3)
	}
	return fmt.Sprintf("%d B", bytes)
}
