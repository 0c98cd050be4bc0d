package recorder

import (
	"fmt"
	"strings"

	"skerry.dev/skerry/node/recorder/mask"
)

// excerptEnd is how much is kept of each end of a text.
const excerptEnd = 32 << 10

// An excerpt is the start and the end of a text of any length. Secrets are masked only when it is shown,
// so it does not matter how the text was split. The zero value is empty.
type excerpt struct {
	head, tail []byte
	// skipped counts the bytes between the two. Until it is shown, tail may have some of them.
	skipped uint64
	// continues says that it follows a text which another step has.
	continues bool
}

func excerptOf(text string) excerpt {
	var e excerpt
	e.write([]byte(text))
	return e
}

func (e *excerpt) write(data []byte) {
	if e.skipped == 0 {
		n := min(len(data), excerptEnd-len(e.head))
		e.head = append(e.head, data[:n]...)
		data = data[n:]
	}
	if len(data) > excerptEnd {
		e.skip(uint64(len(data) - excerptEnd))
		data = data[len(data)-excerptEnd:]
	}
	if len(e.tail) > 2*excerptEnd {
		e.trim()
	}
	e.tail = append(e.tail, data...)
}

// skip notes that n bytes were not seen.
func (e *excerpt) skip(n uint64) {
	e.skipped += uint64(len(e.tail)) + n
	e.tail = e.tail[:0]
}

func (e *excerpt) trim() {
	if over := len(e.tail) - excerptEnd; over > 0 {
		e.skipped += uint64(over)
		e.tail = e.tail[:copy(e.tail, e.tail[over:])]
	}
}

func (e *excerpt) isCut() bool { return e.skipped > 0 || len(e.tail) > excerptEnd }

// text masks what may be the start of a secret at the end, if the text may go on.
func (e *excerpt) text(masker *mask.Masker, mayGoOn bool) string {
	e.trim()
	if !e.isCut() {
		return masker.Part(string(e.head)+string(e.tail), mask.Cuts{Start: e.continues, End: mayGoOn})
	}
	return fmt.Sprintf("%s\n[%d bytes left out]\n%s",
		masker.Part(string(e.head), mask.Cuts{Start: e.continues, End: true}),
		e.skipped,
		masker.Part(string(e.tail), mask.Cuts{Start: true, End: mayGoOn}))
}

// next returns the excerpt for what follows this text.
func (e *excerpt) next() excerpt {
	last := e.tail
	if len(last) == 0 {
		last = e.head
	}
	if len(last) == 0 {
		return excerpt{continues: e.continues || e.skipped > 0}
	}
	return excerpt{continues: last[len(last)-1] != '\n' && last[len(last)-1] != '\r'}
}

// An output is that of a cell or a command, since its last step.
type output struct {
	stdout, stderr excerpt
	results        []result
	resultBytes    int
	areResultsCut  bool
}

type result struct {
	text  string
	isCut bool
}

func (o *output) addResult(text string) {
	n := min(len(text), maxResultBytes-o.resultBytes)
	isFull := len(o.results) == maxResults || o.resultBytes == maxResultBytes
	o.areResultsCut = o.areResultsCut || isFull || n < len(text)
	if !isFull {
		o.results = append(o.results, result{strings.Clone(text[:n]), n < len(text)})
		o.resultBytes += n
	}
}

func (o *output) restart() { *o = output{stdout: o.stdout.next(), stderr: o.stderr.next()} }
