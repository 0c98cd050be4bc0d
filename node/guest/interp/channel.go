package interp

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"
	"unicode/utf8"
)

const (
	maxMessageBytes = 32 << 20 // repeated in channel.py and lines.js
	// sendTimeout bounds the wait for a kernel to read what it is sent.
	sendTimeout = 30 * time.Second
)

// channel is a socket over which the daemon and one of its own kernels exchange
// lines. The kernel answers each request, a JSON object, with any number of
//
//	line JSON    pass this to the client
//	show JSON    the same, then reply "shown"
//
// and one "done", which after a cell may have a cellReport. It starts by saying "done PID".
// Stdout and stderr are plain pipes, which the daemon empties before it acts on a message.
type channel struct {
	kernel   *kernel
	socket   *os.File
	messages *bufio.Reader
}

func newChannel(k *kernel, socket *os.File) *channel {
	c := &channel{kernel: k, socket: socket}
	c.messages = bufio.NewReader(c)
	return c
}

func (c *channel) greet(log sink) error {
	greeting, err := c.relay(log)
	if err != nil {
		return err
	}
	if c.kernel.pid, err = strconv.Atoi(greeting); err != nil || c.kernel.pid <= 0 {
		return errProtocol
	}
	return nil
}

func (c *channel) sendRequest(req request) error {
	message, err := json.Marshal(req)
	if err != nil {
		return err
	}
	return c.send(append(message, '\n'))
}

var errProtocol = errors.New("the interpreter sent a malformed message")

// relay passes messages to out until "done", and returns what follows that word.
func (c *channel) relay(out sink) (string, error) {
	for {
		message, err := c.receive()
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
			out.Line(body)
			if string(kind) == "show" {
				if err := c.send([]byte("shown\n")); err != nil {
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
func (c *channel) receive() ([]byte, error) {
	var long []byte
	for {
		part, err := c.messages.ReadSlice('\n')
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

func (c *channel) send(message []byte) error {
	if err := c.socket.SetWriteDeadline(time.Now().Add(sendTimeout)); err != nil {
		return err
	}
	_, err := c.socket.Write(message)
	return err
}

// Read reads the socket, and then delivers the output that was written before
// those messages.
func (c *channel) Read(p []byte) (int, error) {
	n, err := c.socket.Read(p)
	c.kernel.output.drain()
	return n, err
}
