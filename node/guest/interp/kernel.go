package interp

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"time"
	"unicode/utf8"

	"skerry.dev/skerry/region/quietio"
)

// The daemon and a kernel exchange lines over a socket. The kernel answers
// each request, a JSON object, with any number of
//
//	line JSON    pass this to the client
//	show JSON    the same, then reply "shown"
//
// and one "done". It starts by saying "done PID". The daemon may send
// "interrupt" after a request; see interrupt.go. Stdout and stderr are plain
// pipes, which the daemon empties before it acts on a message.
const (
	maxMessageBytes = 32 << 20 // matches MAX_MESSAGE_BYTES in channel.py
	// sendTimeout bounds the wait for a kernel to read what it is sent.
	sendTimeout = 30 * time.Second
)

// request is work for a kernel, done in the order of the fields.
type request struct {
	SetEnv  map[string]string `json:"set_env,omitempty"`
	Reseed  bool              `json:"reseed,omitempty"`
	Preload bool              `json:"preload,omitempty"`
	Cell    *cell             `json:"cell,omitempty"`
}

type cell struct {
	Code string            `json:"code"`
	Env  map[string]string `json:"env,omitempty"` // for this cell only
	// Rehearsal keeps the cell out of the history and the execution count.
	Rehearsal bool `json:"rehearsal,omitempty"`
}

// rehearsal takes the paths of a typical first cell, and changes nothing.
var rehearsal = request{Cell: &cell{Code: "len(str(6 * 7)) + 1", Rehearsal: true}}

func (r request) isUsers() bool { return r.Cell != nil && !r.Cell.Rehearsal }

// sink takes what a kernel produces. Its methods may block, which holds the
// kernel back, and must not keep their arguments.
type sink interface {
	text(from descriptor, data []byte)
	line(json []byte)
}

// kernel is one Python process. Only one goroutine at a time may call exchange
// and catchUpEnv.
type kernel struct {
	process        Process
	socket         *os.File
	rawSocket      syscall.RawConn
	messages       *bufio.Reader
	outputs        [2]*outputPipe
	env            map[string]string // the sandbox's variables that it has been given
	interruptGrace time.Duration

	started  chan struct{} // closed once pid or startErr is set
	pid      int
	startErr error

	cause  atomic.Pointer[string] // why it ended; the first cause stands
	exited chan struct{}          // closed once it is reaped and its output read
}

// exchange sends req and passes the answer to out, interrupting the kernel if
// ctx ends. It reports whether the kernel lived to finish.
func (k *kernel) exchange(ctx context.Context, req request, out sink) bool {
	k.directOutput(out)
	defer k.directOutput(nil)

	message, err := json.Marshal(req)
	if err == nil {
		err = k.send(append(message, '\n'))
	}
	if err == nil {
		stop := k.interruptWhenDone(ctx)
		_, err = k.relay(out)
		stop()
	}
	if err != nil {
		k.abandon(err)
	}
	return err == nil
}

var errProtocol = errors.New("the interpreter sent a malformed message")

// relay passes messages to out until "done", and returns what follows that word.
func (k *kernel) relay(out sink) (string, error) {
	for {
		message, err := k.receive()
		if err != nil {
			return "", err
		}
		kind, body, _ := bytes.Cut(message, []byte(" "))
		switch string(kind) {
		case "done":
			return string(body), nil
		case "line", "show":
			if !isASCIIObject(body) {
				return "", errProtocol
			}
			out.line(body)
			if string(kind) == "show" {
				if err := k.send([]byte("shown\n")); err != nil {
					return "", err
				}
			}
		default:
			return "", errProtocol
		}
	}
}

func isASCIIObject(data []byte) bool {
	for _, b := range data {
		if b >= utf8.RuneSelf {
			return false
		}
	}
	return bytes.HasPrefix(data, []byte("{")) && json.Valid(data)
}

// receive returns the next message, which is valid until the next call.
func (k *kernel) receive() ([]byte, error) {
	var long []byte
	for {
		part, err := k.messages.ReadSlice('\n')
		if len(long)+len(part) > maxMessageBytes {
			return nil, fmt.Errorf("%w of over %d MiB", errProtocol, maxMessageBytes>>20)
		}
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
			long = append(long, part...)
		case err != nil:
			return nil, err
		case long == nil:
			return part[:len(part)-1], nil
		default:
			return append(long, part[:len(part)-1]...), nil
		}
	}
}

func (k *kernel) send(message []byte) error {
	if err := k.socket.SetWriteDeadline(time.Now().Add(sendTimeout)); err != nil {
		return err
	}
	_, err := quietio.Write(k.socket, k.rawSocket, message)
	return err
}

// catchUpEnv returns those of the sandbox's variables that the kernel has yet
// to be given. Sending the others again would undo a cell's changes to them.
func (k *kernel) catchUpEnv(env map[string]string) map[string]string {
	changed := make(map[string]string)
	for name, value := range env {
		if old, ok := k.env[name]; !ok || old != value {
			changed[name] = value
		}
	}
	k.env = env
	return changed
}

func (k *kernel) directOutput(out sink) {
	for _, pipe := range k.outputs {
		pipe.direct(out)
	}
}

// messageReader reads a kernel's socket, and then delivers the output that was
// written before those messages.
type messageReader struct{ *kernel }

func (r messageReader) Read(p []byte) (int, error) {
	n, err := quietio.Read(r.rawSocket, p)
	for _, pipe := range r.outputs {
		pipe.drain()
	}
	return n, err
}
