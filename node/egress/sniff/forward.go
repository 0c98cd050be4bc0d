package sniff

import (
	"bufio"
	"errors"
	"io"
	"net/http"
)

// Forward copies a stream of HTTP requests to w, byte for byte, until the guest ends
// it. check is given each request's name before any of that request is sent, or ""
// before the rest of a stream that has stopped being HTTP. What follows a request
// to upgrade is taken to be for the same name, unless it is another request.
func (s *Stream) Forward(w io.Writer, check func(name string) error) error {
	for upgraded := false; ; {
		opening, req := s.peek()
		if len(s.buffered) == 0 {
			break
		}
		if !upgraded || opening.Protocol != Opaque {
			if err := check(opening.Name); err != nil {
				return err
			}
		}
		if req == nil {
			break
		}
		upgraded = req.Header.Get("Upgrade") != ""
		framed, err := s.forwardRequest(w)
		if err != nil {
			return err
		}
		if !framed {
			if err := check(""); err != nil {
				return err
			}
			break
		}
	}
	_, err := io.Copy(w, struct{ io.Reader }{s})
	return err
}

// A sender reads one request from a stream, and sends on what it has read before it
// waits for more. A parser asks for more only if all of that is this request's.
type sender struct {
	*Stream
	w        io.Writer
	offset   int
	writeErr error
}

func (s *sender) Read(p []byte) (int, error) {
	if s.offset == len(s.buffered) {
		s.send(s.offset)
		if s.writeErr != nil {
			return 0, s.writeErr
		}
		if err := s.receive(len(p)); err != nil {
			return 0, err
		}
	}
	n := copy(p, s.buffered[s.offset:])
	s.offset += n
	return n, nil
}

func (s *sender) send(n int) {
	if n > 0 && s.writeErr == nil {
		_, s.writeErr = s.w.Write(s.buffered[:n])
		s.buffered = s.buffered[:copy(s.buffered, s.buffered[n:])]
		s.offset -= n
	}
}

// forwardRequest sends the request that starts the stream, whose head is buffered. It
// reports false if the body's end cannot be told.
func (s *Stream) forwardRequest(w io.Writer) (framed bool, err error) {
	source := &sender{Stream: s, w: w}
	reader := bufio.NewReader(source)
	req, err := http.ReadRequest(reader)
	if err == nil && req.ContentLength != 0 {
		_, err = io.Copy(struct{ io.Writer }{io.Discard}, req.Body) // in pieces larger than Discard's own
	}
	if err == nil {
		source.send(source.offset - reader.Buffered())
	}
	// A body that was cut short is the server's to refuse.
	wasCutShort := errors.Is(err, io.ErrUnexpectedEOF) && len(s.buffered) == 0
	return err == nil || wasCutShort, source.writeErr
}
