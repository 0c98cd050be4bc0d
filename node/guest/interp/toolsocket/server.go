// Package toolsocket takes the calls that a kernel makes of its cell's tools.
//
// A cell with tools gets a socket of its own, which ends with it. For each call the kernel
// connects, sends a tools.Call as one line, and reads an api.ToolResult up to the end. So any thread
// or forked child can call, and a call can never reach the client of another cell.
package toolsocket

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"skerry.dev/skerry/node/cellapi/tools"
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
	acceptPause   = 10 * time.Millisecond
)

// An Offer tells a kernel what its cell can call, and where.
type Offer struct {
	Socket      string       `json:"socket"` // a path
	Concurrency int          `json:"concurrency"`
	MaxBytes    int          `json:"max_bytes"` // of a call
	Tools       []tools.Tool `json:"tools"`
}

// A Server takes the calls of one cell.
type Server struct {
	Offer Offer

	caller   *tools.Caller
	listener net.Listener
}

// Serve takes the calls of one user's processes until Close, or until ctx ends. It passes each
// to send, as a line of ASCII JSON.
func Serve(
	ctx context.Context, set *tools.Set, pending *tools.Pending, uid int, send func(line []byte),
) (*Server, error) {
	offer := Offer{
		Socket:      "/dev/shm/.skerry-tools-" + rand.Text(), // the disk may be full
		Concurrency: set.Concurrency(),
		MaxBytes:    maxCallBytes,
		Tools:       set.Tools(),
	}
	listener, err := net.Listen("unix", offer.Socket)
	if err != nil {
		return nil, fmt.Errorf("open the socket for tools: %w", err)
	}
	if err := errors.Join(os.Chmod(offer.Socket, 0o600), os.Lchown(offer.Socket, uid, -1)); err != nil {
		listener.Close()
		return nil, fmt.Errorf("open the socket for tools: %w", err)
	}
	s := &Server{Offer: offer, caller: tools.NewCaller(ctx, set, pending, send), listener: listener}
	context.AfterFunc(s.caller.Open(), func() { listener.Close() })
	go s.accept()
	return s, nil
}

// Close fails the calls that wait, and all later ones.
func (s *Server) Close() {
	s.caller.Close()
	s.listener.Close()
}

func (s *Server) accept() {
	connections := make(chan struct{}, maxConnections)
	for s.caller.Open().Err() == nil {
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
	defer context.AfterFunc(s.caller.Open(), func() { _ = conn.SetDeadline(time.Now().Add(time.Minute)) })()

	line, err := bufio.NewReader(io.LimitReader(conn, maxCallBytes)).ReadBytes('\n')
	var call tools.Call
	if err != nil || json.Unmarshal(line, &call) != nil {
		return
	}
	_, _ = conn.Write(tools.Encode(s.caller.Call(call, func() {})))
}
