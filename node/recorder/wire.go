package recorder

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/api"
)

const (
	// maxMessageBytes is the most that a guest accepts in one message.
	maxMessageBytes = 16 << 20
	// maxHeldBytes bounds the messages of one sandbox that are in memory while they are read.
	maxHeldBytes    = 64 << 20
	maxRefusalBytes = 64 << 10

	// A frame of a Connect stream is a byte of flags, a length, and a message.
	frameHeaderBytes = 5
	flagCompressed   = 1
)

var (
	errUnreadable = errors.New("the message cannot be read")
	errTooMuch    = api.Errorf(http.StatusTooManyRequests,
		"a sandbox with a timeline takes at most %d MiB of code and input at once; send less at a time", maxHeldBytes>>20)
)

// A budget counts bytes against maxHeldBytes.
type budget struct{ used atomic.Int64 }

// A buffer takes its memory from a budget.
type buffer struct {
	budget *budget
	data   []byte
}

// add reports false, and adds nothing, if the budget has no room.
func (b *buffer) add(data []byte) bool {
	if b.budget.used.Add(int64(len(data))) > maxHeldBytes {
		b.budget.used.Add(-int64(len(data)))
		return false
	}
	b.data = append(b.data, data...)
	return true
}

// Write is add for io.Copy.
func (b *buffer) Write(data []byte) (int, error) {
	if !b.add(data) {
		return 0, errTooMuch
	}
	return len(data), nil
}

func (b *buffer) release() {
	b.budget.used.Add(-int64(len(b.data)))
	b.data = nil
}

// A request is one on its way to the guest.
type request struct {
	*http.Request
	budget *budget
	held   *buffer // nil unless its body has been read
}

// readAll returns the body, or as much as shows that it is too long, and leaves it to be read again.
func (r *request) readAll() ([]byte, error) {
	if r.Body == nil {
		return []byte{}, nil
	}
	r.held = &buffer{budget: r.budget}
	_, err := io.Copy(r.held, io.LimitReader(r.Body, maxMessageBytes+frameHeaderBytes+1))
	if err != nil && !errors.Is(err, errTooMuch) {
		err = api.Errorf(http.StatusBadRequest, "reading the request body: %v", err)
	}
	r.Body = joined(r.held.data, r.Body)
	return r.held.data, err
}

func (r *request) release() {
	if r.held != nil {
		r.held.release()
	}
}

// readMessage reads the one message of a Connect request, and reports whether it is well-formed.
func (r *request) readMessage(into proto.Message) (bool, error) {
	body, err := r.readAll()
	if err != nil {
		return false, err
	}
	isCompressed := strings.EqualFold(r.Header.Get("Content-Encoding"), "gzip")
	if isFramed(r.Header) {
		if len(body) < frameHeaderBytes {
			return false, nil
		}
		isCompressed = body[0]&flagCompressed != 0
		end := min(uint64(len(body)), frameHeaderBytes+uint64(binary.BigEndian.Uint32(body[1:])))
		body = body[frameHeaderBytes:end]
	}
	return decode(r.Header, body, isCompressed, into) == nil, nil
}

func mediaType(header http.Header) string {
	kind, _, _ := strings.Cut(strings.ToLower(header.Get("Content-Type")), ";")
	return strings.TrimSpace(kind)
}

func isFramed(header http.Header) bool {
	kind := mediaType(header)
	return strings.HasPrefix(kind, "application/connect") || strings.HasPrefix(kind, "application/grpc")
}

func decode(header http.Header, data []byte, isCompressed bool, into proto.Message) (err error) {
	if isCompressed {
		if data, err = gunzip(data); err != nil {
			return err
		}
	}
	if strings.HasSuffix(mediaType(header), "json") {
		return protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, into)
	}
	return proto.Unmarshal(data, into)
}

func gunzip(data []byte) ([]byte, error) {
	r, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	data, err = io.ReadAll(io.LimitReader(r, maxMessageBytes+1))
	if len(data) > maxMessageBytes {
		return nil, errUnreadable
	}
	return data, err
}

func joined(start []byte, rest io.ReadCloser) io.ReadCloser {
	return struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(start), rest), rest}
}

// readAhead returns the start of a response's body, and leaves all of it to be read again, its error included.
func readAhead(resp *http.Response, limit int64) ([]byte, error) {
	start, err := io.ReadAll(io.LimitReader(resp.Body, limit))
	if err != nil {
		resp.Body = brokenBody{resp.Body, err}
	}
	resp.Body = joined(start, resp.Body)
	return start, err
}

type brokenBody struct {
	io.Closer
	err error
}

func (b brokenBody) Read([]byte) (int, error) { return 0, b.err }

// refusalIn returns the message of an error's JSON, in any of the forms that a guest sends.
func refusalIn(body []byte, otherwise string) string {
	var refusal struct {
		Message string
		Error   struct{ Message string }
	}
	_ = json.Unmarshal(body, &refusal) // then it has no message
	return cmp.Or(refusal.Message, refusal.Error.Message, otherwise)
}

// A parser is given a stream in parts of any size, and then closed.
type parser interface {
	write(data []byte)
	close()
}

// A tap shows a parser each part of a body before the reader gets it.
type tap struct {
	io.ReadCloser
	mu     sync.Mutex // Close may be called during a Read
	parser parser     // nil once it has been closed
}

func (t *tap) Read(p []byte) (int, error) {
	n, err := t.ReadCloser.Read(p)
	t.pass(p[:n], err != nil)
	return n, err
}

func (t *tap) Close() error {
	err := t.ReadCloser.Close()
	t.pass(nil, true)
	return err
}

func (t *tap) pass(data []byte, isLast bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.parser == nil {
		return
	}
	t.parser.write(data)
	if isLast {
		t.parser.close()
		t.parser = nil
	}
}

// frames is the parser of a Connect stream. It passes over a message that it has no room for.
type frames struct {
	// message is called with each, and ended after the last.
	message func(flags byte, data []byte)
	ended   func()

	header    []byte
	left      uint32
	payload   buffer
	isSkipped bool
}

func (f *frames) write(data []byte) {
	for len(data) > 0 {
		if n := min(len(data), frameHeaderBytes-len(f.header)); n > 0 {
			f.header = append(f.header, data[:n]...)
			data = data[n:]
			if len(f.header) < frameHeaderBytes {
				return
			}
			f.left = binary.BigEndian.Uint32(f.header[1:])
			f.isSkipped = f.left > maxMessageBytes
		}
		n := min(len(data), int(f.left))
		f.isSkipped = f.isSkipped || !f.payload.add(data[:n])
		f.left -= uint32(n)
		data = data[n:]
		if f.left > 0 {
			return
		}
		if f.isSkipped {
			f.message(f.header[0], nil)
		} else {
			f.message(f.header[0], f.payload.data)
		}
		f.payload.release()
		f.header = f.header[:0]
	}
}

func (f *frames) close() {
	f.payload.release()
	f.ended()
}
