package machine

import (
	"io"
	"os"
	"strings"
	"unicode"
)

// TailBytes is how much of a log is kept: enough for a kernel's panic, with its trace.
const TailBytes = 3 << 10

// Tail returns the last lines of a log file, or "" if there are none.
func Tail(path string) string {
	f, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer f.Close()
	_, _ = f.Seek(-TailBytes, io.SeekEnd) // a shorter file is read from its start
	text, _ := io.ReadAll(io.LimitReader(f, TailBytes))
	return Printable(text)
}

// Printable leaves out all of a guest's text that could steer a terminal.
func Printable(text []byte) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if r == '\n' || r != unicode.ReplacementChar && unicode.IsPrint(r) {
			return r
		}
		return -1
	}, string(text)))
}
