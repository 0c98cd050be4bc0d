package tools

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"skerry.dev/skerry/proto/api"
)

const (
	// maxConnections leaves room for forked children, each of which keeps to the concurrency by itself.
	maxConnections = 2 * api.MaxToolConcurrency
	// maxCallBytes allows for what is around the arguments.
	maxCallBytes = api.MaxToolValueBytes + 1<<10
	// kernelTimeout bounds the wait for a kernel to write a call, or to read a result. JavaScript
	// does neither while the cell is busy.
	kernelTimeout = api.MaxToolTimeout
	// interruptLead is how long calls go on waiting once their client has left. The cell's
	// interrupt gets there first, so that code which catches errors does not go on to its next step.
	interruptLead = 500 * time.Millisecond
	acceptPause   = 10 * time.Millisecond
)

// The errors that a call gets from the daemon.
var (
	errNotSent = &api.ToolError{Name: "CellEnded",
		Message: "its cell has ended or was interrupted, so the tool has not run"}
	errNotAnswered = &api.ToolError{Name: "CellEnded",
		Message: "its cell ended or was interrupted before the client answered. The tool may have run"}
	errTooLarge = &api.ToolError{Name: "TooLarge",
		Message: fmt.Sprintf("its arguments are over %d MiB as JSON; pass a file's path", api.MaxToolValueBytes>>20)}
)

// An Offer tells a kernel what its cell can call, and where.
type Offer struct {
	Socket      string `json:"socket"` // a path
	Concurrency int    `json:"concurrency"`
	MaxBytes    int    `json:"max_bytes"` // of a call
	Tools       []tool `json:"tools"`
}

// A Server takes the calls of one cell.
type Server struct {
	Offer Offer

	set      *Set
	pending  *Pending
	send     func(line []byte)
	listener net.Listener
	// slots has an element for each call that the client has been sent, and has not answered.
	slots chan struct{}
	// cell ends when the client leaves, and open a moment later, or at Close.
	cell, open context.Context
	end        context.CancelFunc
}

// Serve takes the calls of one user's processes until Close, or until ctx ends. It passes each
// to send, as a line of JSON.
func Serve(ctx context.Context, set *Set, pending *Pending, uid int, send func(line []byte)) (*Server, error) {
	offer := Offer{
		Socket:      "/dev/shm/.skerry-tools-" + rand.Text(), // the disk may be full
		Concurrency: set.concurrency,
		MaxBytes:    maxCallBytes,
		Tools:       set.tools,
	}
	listener, err := net.Listen("unix", offer.Socket)
	if err != nil {
		return nil, fmt.Errorf("open the socket for tools: %w", err)
	}
	if err := errors.Join(os.Chmod(offer.Socket, 0o600), os.Lchown(offer.Socket, uid, -1)); err != nil {
		listener.Close()
		return nil, fmt.Errorf("open the socket for tools: %w", err)
	}
	s := &Server{
		Offer:    offer,
		set:      set,
		pending:  pending,
		send:     send,
		listener: listener,
		slots:    make(chan struct{}, set.concurrency),
		cell:     ctx,
	}
	s.open, s.end = context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, func() {
		select {
		case <-s.open.Done():
		case <-time.After(interruptLead):
			s.Close()
		}
	})
	go s.accept()
	return s, nil
}

// Close fails the calls that wait, and all later ones.
func (s *Server) Close() {
	s.end()
	s.listener.Close()
	s.pending.forget(s)
}

func (s *Server) accept() {
	connections := make(chan struct{}, maxConnections)
	for s.open.Err() == nil {
		connections <- struct{}{}
		conn, err := s.listener.Accept()
		if err != nil { // it is closed, or the daemon is short of descriptors
			<-connections
			time.Sleep(acceptPause)
			continue
		}
		go func() {
			s.serve(conn)
			<-connections
		}()
	}
}

// serve ignores the connection's errors, which mean that the caller has stopped waiting.
func (s *Server) serve(conn net.Conn) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(kernelTimeout))
	// A kernel that is stopped must not hold on to a result for long after its cell.
	defer context.AfterFunc(s.open, func() { _ = conn.SetDeadline(time.Now().Add(time.Minute)) })()

	line, err := bufio.NewReader(io.LimitReader(conn, maxCallBytes)).ReadBytes('\n')
	var call kernelCall
	if err != nil || json.Unmarshal(line, &call) != nil {
		return
	}
	result, err := s.call(call)
	if err != nil {
		result.Error = &api.ToolError{Name: "TypeError", Message: err.Error()}
		errors.As(err, &result.Error)
	}
	_, _ = conn.Write(encode(api.ToolResult{Result: result.Result, Error: result.Error}))
}

// call sends a call to the client, at most once, and waits for the answer.
func (s *Server) call(call kernelCall) (api.ToolResult, error) {
	t, found := s.set.find(call.Name)
	if !found {
		return api.ToolResult{}, &api.ToolError{Name: "UnknownTool", Message: "this cell was given no such tool"}
	}
	bound, err := t.bind(call)
	if err != nil {
		return api.ToolResult{}, err
	}
	arguments := encode(bound)
	if len(arguments) > api.MaxToolValueBytes {
		return api.ToolResult{}, errTooLarge
	}

	deadline := time.NewTimer(t.timeout)
	defer deadline.Stop()
	select {
	case s.slots <- struct{}{}:
	case <-s.open.Done():
	case <-deadline.C:
		return api.ToolResult{}, timedOut(t, "the client is still busy with earlier calls. The tool has not run")
	}
	if s.cell.Err() != nil || s.open.Err() != nil {
		<-s.open.Done()
		return api.ToolResult{}, errNotSent
	}

	id, answer := s.pending.add(s)
	s.send(encode(api.ToolCall{Type: api.ToolCallType, ID: id, Name: t.Name, Arguments: arguments}))
	select {
	case result := <-answer:
		return result, nil
	case <-s.open.Done():
	case <-deadline.C:
		if s.pending.giveUp(id) {
			return api.ToolResult{}, timedOut(t, "the client has not answered. The tool may have run, or may still")
		}
	}
	if len(answer) > 0 {
		return <-answer, nil
	}
	return api.ToolResult{}, errNotAnswered
}

func timedOut(t tool, why string) error {
	return &api.ToolError{Name: "TimeoutError", Message: fmt.Sprintf("after %v, %s", t.timeout, why)}
}

// encode returns one line without its end. Unlike json.Marshal, it lets no value grow.
func encode(value any) []byte {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // its parts have all been read as JSON
	return bytes.TrimSuffix(text.Bytes(), []byte("\n"))
}
