// Package clip keeps the start and the end of output that may have no end.
package clip

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// A Buffer takes any amount, and holds less than twice its limit.
type Buffer struct {
	half       int
	head, tail []byte
	written    int64
}

// New returns a Buffer that shows at most limit bytes.
func New(limit int) *Buffer { return &Buffer{half: limit / 2} }

// Write never fails.
func (b *Buffer) Write(p []byte) (int, error) {
	b.written += int64(len(p))
	n := min(len(p), b.half-len(b.head))
	b.head = append(b.head, p[:n]...)
	rest := p[max(n, len(p)-b.half):]
	if len(b.tail)+len(rest) > 2*b.half {
		b.tail = b.tail[:copy(b.tail, b.tail[len(b.tail)+len(rest)-b.half:])]
	}
	b.tail = append(b.tail, rest...)
	return len(p), nil
}

// Cut reports whether String leaves something out.
func (b *Buffer) Cut() bool { return b.written > 2*int64(b.half) }

// String returns UTF-8, with a marker in place of what is left out.
func (b *Buffer) String() string {
	text := string(b.head) + string(b.tail)
	if b.Cut() {
		head, tail := WholeRunes(b.head), b.tail[len(b.tail)-b.half:]
		for i := 1; i < utf8.UTFMax && len(tail) > 0 && !utf8.RuneStart(tail[0]); i++ {
			tail = tail[1:]
		}
		text = fmt.Sprintf("%s\n[... %d bytes left out ...]\n%s", head, b.written-int64(len(head)+len(tail)), tail)
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}

// WholeRunes returns text without a last character that has been cut short.
func WholeRunes(text []byte) []byte {
	for i := len(text) - 1; i >= max(0, len(text)-utf8.UTFMax); i-- {
		if !utf8.RuneStart(text[i]) {
			continue
		}
		if !utf8.FullRune(text[i:]) {
			return text[:i]
		}
		break
	}
	return text
}
