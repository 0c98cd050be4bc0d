package build

import (
	"bytes"
	"io"
	"slices"
)

// minMasked keeps a short line of a secret, such as a brace, from garbling the log.
const minMasked = 4

// A mask keeps secrets out of the output that it passes on, even if a command prints them.
type mask struct {
	to      io.Writer
	lines   [][]byte // of the secrets, from the longest
	pending []byte
}

func newMask(to io.Writer, secrets map[string][]byte) *mask {
	m := &mask{to: to}
	for _, secret := range secrets {
		for _, line := range bytes.FieldsFunc(secret, func(r rune) bool { return r == '\r' || r == '\n' }) {
			if line = bytes.TrimSpace(line); len(line) >= minMasked {
				m.lines = append(m.lines, line)
			}
		}
	}
	slices.SortFunc(m.lines, func(a, b []byte) int { return len(b) - len(a) })
	return m
}

func (m *mask) hide(text []byte) []byte {
	for _, line := range m.lines {
		text = bytes.ReplaceAll(text, line, []byte("***"))
	}
	return text
}

// Write holds back as much of the last line as could be the start of a secret.
func (m *mask) Write(p []byte) (int, error) {
	if len(m.lines) == 0 {
		return m.to.Write(p)
	}
	text := m.hide(append(m.pending, p...))
	end := max(bytes.LastIndexAny(text, "\r\n")+1, len(text)-len(m.lines[0])+1)
	m.pending = slices.Clone(text[end:])
	_, err := m.to.Write(text[:end])
	return len(p), err
}

// Flush passes on the rest.
func (m *mask) Flush() {
	_, _ = m.to.Write(m.pending) // a log takes all
	m.pending = nil
}
