// Package typescript strips TypeScript's types with esbuild.
//
// esbuild's parser recurses without a bound and cannot be interrupted, and Go cannot recover from a full stack. So it
// runs in a child process, which is this same program under another name.
package typescript

import (
	"bufio"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"
)

// checkInterval is how often Transpile asks whether to go on.
const checkInterval = 10 * time.Millisecond

// ErrStopped means that the caller has asked Transpile to stop.
var ErrStopped = errors.New("the compiler was stopped")

// A Result is a Transpiled of the runtime's ABI.
type Result struct {
	Code     string `json:"code,omitempty"`
	Mappings string `json:"mappings,omitempty"`
	Error    *Fault `json:"error,omitempty"`
}

// A Fault is why some source cannot be compiled.
type Fault struct {
	Message string `json:"message"`
	Line    int    `json:"line"`
}

type request struct {
	Source   string
	Filename string
}

// A Compiler is safe for concurrent use. Each call has a child to itself, and one child is kept between calls.
type Compiler struct {
	idle chan *child
}

// NewCompiler starts no process yet.
func NewCompiler() *Compiler { return &Compiler{idle: make(chan *child, 1)} }

// Transpile returns the JavaScript for a cell, or for a module if filename is absolute. It calls stop while it waits.
func (c *Compiler) Transpile(source, filename string, stop func() bool) (Result, error) {
	process, err := c.take()
	if err != nil {
		return Result{}, fmt.Errorf("starting the TypeScript compiler: %w", err)
	}
	var result Result
	done := make(chan error, 1)
	go func() { done <- process.exchange(request{Source: source, Filename: filename}, &result) }()
	ticker := time.NewTicker(checkInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			if stop() {
				process.kill()
				return Result{}, ErrStopped
			}
		case err := <-done:
			if err != nil {
				process.kill()
				const message = "the TypeScript compiler has failed; the code may be too large or too deeply nested"
				return Result{Error: &Fault{Message: message, Line: 1}}, nil
			}
			c.put(process, len(source))
			return result, nil
		}
	}
}

// Close ends the child that is kept.
func (c *Compiler) Close() {
	select {
	case process := <-c.idle:
		process.kill()
	default:
	}
}

func (c *Compiler) take() (*child, error) {
	select {
	case process := <-c.idle:
		return process, nil
	default:
		return startChild()
	}
}

func (c *Compiler) put(process *child, sourceBytes int) {
	if sourceBytes > 1<<20 { // it would keep much memory
		process.kill()
		return
	}
	select {
	case c.idle <- process:
	default:
		process.kill()
	}
}

type child struct {
	command *exec.Cmd
	writer  *bufio.Writer
	encoder *gob.Encoder
	decoder *gob.Decoder
}

func startChild() (*child, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	command := &exec.Cmd{Path: program, Args: []string{childName}, Env: []string{"GOMAXPROCS=1"}, Stderr: io.Discard}
	in, err := command.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := command.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := command.Start(); err != nil {
		return nil, err
	}
	writer := bufio.NewWriter(in)
	return &child{command: command, writer: writer, encoder: gob.NewEncoder(writer), decoder: gob.NewDecoder(out)}, nil
}

func (c *child) exchange(r request, result *Result) error {
	if err := errors.Join(c.encoder.Encode(r), c.writer.Flush()); err != nil {
		return err
	}
	return c.decoder.Decode(result)
}

func (c *child) kill() {
	_ = c.command.Process.Kill()
	_ = c.command.Wait() // which closes the pipes
}
