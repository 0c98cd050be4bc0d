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

const (
	// checkInterval is how often Transpile asks whether to go on.
	checkInterval  = 10 * time.Millisecond
	maxSourceBytes = 2 << 20
	maxIdle        = 4
)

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

// A Compiler is safe for concurrent use. Each call has a child to itself, and a few are kept between calls.
type Compiler struct {
	idle chan *child
}

// NewCompiler starts no process yet.
func NewCompiler() *Compiler { return &Compiler{idle: make(chan *child, maxIdle)} }

// Transpile returns the JavaScript for a cell, or for a module if filename is absolute. It calls stop while it waits.
func (c *Compiler) Transpile(source, filename string, stop func() bool) (Result, error) {
	if len(source) > maxSourceBytes {
		return refusal("a cell or a file may have 2 MiB of TypeScript; split it, or send it as JavaScript"), nil
	}
	r := request{Source: source, Filename: filename}
	select {
	case kept := <-c.idle:
		// It may have been killed while it was idle.
		if result, err := c.ask(kept, r, stop); err == nil || errors.Is(err, ErrStopped) {
			return result, err
		}
	default:
	}
	started, err := startChild()
	if err != nil {
		return Result{}, fmt.Errorf("starting the TypeScript compiler: %w", err)
	}
	result, err := c.ask(started, r, stop)
	if err != nil && !errors.Is(err, ErrStopped) {
		return refusal("the TypeScript compiler has failed; the code may be too deeply nested"), nil
	}
	return result, err
}

func refusal(message string) Result { return Result{Error: &Fault{Message: message, Line: 1}} }

// ask then keeps the child, or ends it.
func (c *Compiler) ask(process *child, r request, stop func() bool) (Result, error) {
	var result Result
	done := make(chan error, 1)
	go func() { done <- process.exchange(r, &result) }()
	if err := await(done, stop); err != nil {
		process.kill()
		return Result{}, err
	}
	if len(r.Source) > maxSourceBytes/8 { // it would keep much memory
		process.kill()
		return result, nil
	}
	select {
	case c.idle <- process:
	default:
		process.kill()
	}
	return result, nil
}

func await(done <-chan error, stop func() bool) error {
	ticker := time.NewTicker(checkInterval)
	defer ticker.Stop()
	for {
		select {
		case err := <-done:
			return err
		case <-ticker.C:
			if stop() {
				return ErrStopped
			}
		}
	}
}

// Close ends the children that are kept. No call may be under way.
func (c *Compiler) Close() {
	for len(c.idle) > 0 {
		(<-c.idle).kill()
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
