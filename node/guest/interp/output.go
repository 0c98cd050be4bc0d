package interp

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/cellapi"
)

const (
	pipeReadBytes = 32 << 10
	// maxPipeBytes is the most that a pipe can be made to hold without privilege.
	maxPipeBytes = 1 << 20
	// readsToEmpty get all that was in a pipe before the first of them.
	readsToEmpty = maxPipeBytes/pipeReadBytes + 1
)

// Pipes keep neither the bounds of writes nor their order between stdout and stderr. So the
// kernels for Python and JavaScript put a header before each of their own writes, and see to it
// that it enters the pipe whole. It is headerMark, which is not UTF-8, and then the write's serial
// number and its size, each as 8 hexadecimal digits. stdio.py and stdio.js repeat this.
const (
	headerMark  = "\xf8\xfe\xfd\xfc"
	headerBytes = len(headerMark) + 8 + 8
)

// parseHeader reports whether data starts with a header.
func parseHeader(data []byte) (serial uint32, size int, ok bool) {
	if len(data) < headerBytes || !bytes.HasPrefix(data, []byte(headerMark)) {
		return 0, 0, false
	}
	both, err := strconv.ParseUint(string(data[len(headerMark):headerBytes]), 16, 64)
	if err != nil {
		return 0, 0, false
	}
	return uint32(both >> 32), int(uint32(both)), true
}

// output reads a kernel's stdout and stderr for as long as it lives, so that
// background writers never block between cells.
type output struct {
	mu      sync.Mutex // held from a read until its delivery, which keeps text in order
	pipes   [2]*outputPipe
	out     sink
	backlog backlog // is out between cells
	muted   bool    // the pipes' text is dropped
	closed  bool
}

// newOutput takes over the files, which are by descriptor and non-blocking, unless it fails.
func newOutput(files [2]*os.File, out sink) (*output, error) {
	o := &output{out: out}
	for from, file := range files {
		raw, err := file.SyscallConn()
		if err != nil {
			return nil, err
		}
		o.pipes[from] = &outputPipe{
			file: file, raw: raw, from: cellapi.Descriptor(from), buf: make([]byte, pipeReadBytes+headerBytes),
		}
	}
	for _, p := range o.pipes {
		go o.pump(p)
	}
	return o, nil
}

// pump forwards output whenever p has some. It returns once that is closed.
func (o *output) pump(p *outputPipe) {
	_ = p.raw.Read(func(uintptr) (done bool) {
		for more := true; more; {
			o.mu.Lock()
			more = o.forward()
			o.mu.Unlock()
		}
		return false
	})
}

// drain delivers all that was written before the call. It returns even if a
// writer keeps a pipe full.
func (o *output) drain() {
	o.mu.Lock()
	defer o.mu.Unlock()
	a, b := o.pipes[cellapi.Stdout], o.pipes[cellapi.Stderr]
	lastOfA, lastOfB := a.reads+readsToEmpty, b.reads+readsToEmpty
	for more := true; more && (a.reads <= lastOfA || b.reads <= lastOfB); {
		more = o.forward()
	}
}

// forward delivers text until one pipe has to be read again. It reports false if both were
// empty. The caller holds mu.
func (o *output) forward() bool {
	if o.closed {
		return false
	}
	// A pipe may count as empty only if it was so after the other one was read. It cannot
	// then hold anything that was written earlier.
	a, b := o.pipes[cellapi.Stdout], o.pipes[cellapi.Stderr]
	a.refill(b)
	if b.refill(a) {
		a.refill(b)
	}
	if len(a.unread) == 0 && len(b.unread) == 0 {
		return false
	}
	for {
		next := a
		if b.goesBefore(a) {
			next = b
		}
		if o.muted {
			next.unread = nil
		} else {
			next.deliverOne(o.out)
		}
		if len(next.unread) == 0 {
			return true
		}
	}
}

// direct sends the backlog and further text to out. The previous sink gets none once it returns.
func (o *output) direct(out sink) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.backlog.moveTo(out)
	o.out = out
}

// keep sends further text to the backlog.
func (o *output) keep() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.out = &o.backlog
}

// mute drops all that comes through the pipes from now on.
func (o *output) mute() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.muted = true
}

// deliver lets write add output that has not come through the pipes.
func (o *output) deliver(write func(sink)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	write(o.out)
}

// pipeNames returns the pipes' names, as /proc shows them.
func (o *output) pipeNames() (names []string) {
	for _, p := range o.pipes {
		_ = p.raw.Control(func(fd uintptr) { // a pipe that is closed has no name
			name, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(int(fd)))
			names = append(names, name)
		})
	}
	return names
}

func (o *output) close() {
	o.drain()
	// Close waits for pump, which a surviving writer could otherwise keep busy.
	o.mu.Lock()
	o.closed = true
	o.mu.Unlock()
	for _, p := range o.pipes {
		p.file.Close()
	}
}

// outputPipe is one of the two. Its output's lock guards it.
type outputPipe struct {
	file *os.File
	raw  syscall.RawConn
	from cellapi.Descriptor

	buf    []byte
	unread []byte // of buf, not yet delivered
	reads  int    // counts attempts
	waited int    // how often the other pipe has given text since this one did
}

// refill reads the pipe if all of its last text has been delivered, and reports whether it got more.
func (p *outputPipe) refill(other *outputPipe) bool {
	if len(p.unread) > 0 {
		return false
	}
	p.reads++
	n := p.read(p.buf[:pipeReadBytes])
	if n == pipeReadBytes { // it may have cut a header, whose rest is then in the pipe
		tail := n - headerBytes + 1
		if i := bytes.LastIndexByte(p.buf[tail:n], headerMark[0]); i >= 0 {
			n += p.read(p.buf[n : tail+i+headerBytes])
		}
	}
	if n == 0 {
		return false
	}
	p.unread = p.buf[:n]
	p.waited = 0
	other.waited++
	return true
}

// read does not wait. A pipe that fails, or has no writers left, is as good as empty.
func (p *outputPipe) read(into []byte) (n int) {
	_ = p.raw.Control(func(fd uintptr) {
		for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
			n, err = unix.Read(int(fd), into)
		}
	})
	return max(n, 0)
}

// goesBefore reports whether p's next text should be delivered before the other's. Text with no
// header has no number, and goes first, since it may be the rest of an earlier write.
func (p *outputPipe) goesBefore(other *outputPipe) bool {
	if len(p.unread) == 0 || len(other.unread) == 0 {
		return len(p.unread) > 0
	}
	ours, _, _ := parseHeader(p.unread)
	theirs, _, _ := parseHeader(other.unread)
	if ours == theirs || max(p.waited, other.waited) > readsToEmpty {
		return p.waited > other.waited
	}
	return ours < theirs
}

// deliverOne passes on the text up to the next header.
func (p *outputPipe) deliverOne(out sink) {
	text, from := p.unread, 1 // a mark that starts no header is text
	if _, size, ok := parseHeader(text); ok {
		out.Announce(p.from, size)
		text, from = text[headerBytes:], 0
	}
	end := len(text)
	if i := bytes.Index(text[from:], []byte(headerMark)); i >= 0 {
		end = from + i
	}
	out.Text(p.from, text[:end])
	p.unread = text[end:]
}
