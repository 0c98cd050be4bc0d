// Package terminal joins a WebSocket to a shell in a sandbox. Binary messages are the
// shell's input and output; text ones are api.TerminalControl and api.TerminalEnd.
package terminal

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"github.com/coder/websocket"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/e2b/processpb"
)

const (
	// maxLife is kept by the guest, so it also ends a shell whose gateway has died.
	maxLife = 8 * time.Hour
	// maxIdle is the longest time without a key pressed.
	maxIdle = 30 * time.Minute
	// pingEvery finds a page that has gone, and keeps proxies from closing a quiet socket.
	pingEvery = 20 * time.Second
	// stepTimeout is for one message to the page, or one call into the guest.
	stepTimeout   = 30 * time.Second
	hangUpTimeout = 3 * time.Second

	maxInputBytes  = 64 << 10
	maxOutputBytes = 4 << 20
	// maxUndrawn is how far output may run ahead of the page, which would buffer any amount.
	maxUndrawn = 1 << 20
)

// ClientOption bounds what a guest sends.
var ClientOption = connect.WithReadMaxBytes(maxOutputBytes)

var (
	errIdle = fmt.Errorf("nothing was typed for %g minutes", maxIdle.Minutes())
	errGone = errors.New("the page has gone")
	errLost = errors.New("the connection to the sandbox was lost; it may have been paused, moved or killed")
)

// A Guest is where the shell runs.
type Guest struct {
	// Processes is made with ClientOption.
	Processes processpb.ProcessClient
	// Runs reports whether a call would reach the sandbox without waking it.
	Runs func(context.Context) bool
}

type session struct {
	Guest
	socket *websocket.Conn
	shell  *processpb.Selector

	undrawn atomic.Int64
	drawn   chan struct{} // has a token once undrawn has fallen
}

// Serve runs a login shell until it exits, the page leaves or ctx ends. It then ends
// the shell, tells the page why, and closes the socket.
func Serve(ctx context.Context, socket *websocket.Conn, guest Guest) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	socket.SetReadLimit(maxInputBytes)
	s := &session{Guest: guest, socket: socket, drawn: make(chan struct{}, 1)}
	output, err := s.start(ctx)
	if err != nil {
		End(socket, errors.New("the shell could not be started; the sandbox may have ended, or be out of reach"))
		return
	}
	defer output.Close()

	var tasks sync.WaitGroup
	defer tasks.Wait()
	tasks.Go(func() { cancel(s.passInput(ctx, cancel)) })
	tasks.Go(func() { cancel(s.ping(ctx)) })
	exit, err := s.passOutput(ctx, output)
	if exit != nil {
		err = fmt.Errorf("the shell has exited with code %d", exit.ExitCode)
	}
	cancel(err)
	if exit == nil {
		s.hangUp(ctx)
	}
	End(socket, context.Cause(ctx))
}

// End tells the page why its terminal is over, and closes the socket.
func End(socket *websocket.Conn, reason error) {
	// Also bounds the closing handshake.
	defer time.AfterFunc(hangUpTimeout, func() { _ = socket.CloseNow() }).Stop()
	message, _ := json.Marshal(api.TerminalEnd{Reason: reason.Error()}) // a string cannot fail
	_ = socket.Write(context.Background(), websocket.MessageText, message)
	_ = socket.Close(websocket.StatusNormalClosure, "") // both fail only if the page has gone
}

type outputStream = connect.ServerStreamForClient[processpb.StartResponse]

func (s *session) start(ctx context.Context) (*outputStream, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer time.AfterFunc(stepTimeout, cancel).Stop()
	ctx, call := connect.NewClientContext(ctx)
	call.RequestHeader().Set("Connect-Timeout-Ms", strconv.FormatInt(maxLife.Milliseconds(), 10))
	output, err := s.Processes.Start(ctx, &processpb.StartRequest{Pty: &processpb.Terminal{}, Process: &processpb.Config{
		Cmd: "/bin/sh", Args: []string{"-c", "command -v bash >/dev/null && exec bash -l; exec sh -l"},
		Envs: map[string]string{"TERM": "xterm-256color"},
	}})
	if err != nil {
		return nil, err
	}
	if !output.Receive() || output.Msg().GetEvent().GetStart() == nil {
		output.Close()
		return nil, errLost
	}
	s.shell = &processpb.Selector{By: &processpb.Selector_Pid{Pid: output.Msg().GetEvent().GetStart().Pid}}
	return output, nil
}

// passOutput returns how the shell has ended, or else why that is not known.
func (s *session) passOutput(ctx context.Context, output *outputStream) (*processpb.Event_End, error) {
	for output.Receive() {
		event := output.Msg().GetEvent()
		if end := event.GetEnd(); end != nil {
			return end, nil
		}
		if data := event.GetData().GetPty(); len(data) > 0 {
			if err := s.show(ctx, data); err != nil {
				return nil, errGone
			}
		}
	}
	return nil, errLost
}

func (s *session) show(ctx context.Context, data []byte) error {
	for s.undrawn.Load() >= maxUndrawn {
		select {
		case <-s.drawn:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	s.undrawn.Add(int64(len(data)))
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	return s.socket.Write(ctx, websocket.MessageBinary, data)
}

// passInput returns once the socket is closed, or a message cannot be passed on.
func (s *session) passInput(ctx context.Context, cancel context.CancelCauseFunc) error {
	idle := time.AfterFunc(maxIdle, func() { cancel(errIdle) })
	defer idle.Stop()
	for {
		// A read that is cancelled closes the socket, and the page would not be told why.
		kind, data, err := s.socket.Read(context.WithoutCancel(ctx))
		if err != nil {
			return errGone
		}
		if err := s.pass(ctx, kind, data); err != nil {
			return err
		}
		if kind == websocket.MessageBinary {
			idle.Reset(maxIdle)
		}
	}
}

func (s *session) pass(ctx context.Context, kind websocket.MessageType, data []byte) (err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	var control api.TerminalControl
	switch {
	case kind == websocket.MessageBinary:
		input := &processpb.Input{To: &processpb.Input_Pty{Pty: data}}
		_, err = s.Processes.SendInput(ctx, &processpb.SendInputRequest{Process: s.shell, Input: input})
	case json.Unmarshal(data, &control) != nil:
		return errors.New("a text message must be JSON with columns and rows, or with drawn")
	case control.Columns != 0:
		pty := &processpb.Terminal{Size: &processpb.Terminal_Size{Cols: uint32(control.Columns), Rows: uint32(control.Rows)}}
		_, err = s.Processes.Update(ctx, &processpb.UpdateRequest{Process: s.shell, Pty: pty})
	}
	s.undrawn.Add(-int64(control.Drawn))
	select {
	case s.drawn <- struct{}{}:
	default:
	}
	// If the shell has just exited, its output is about to say so.
	if err != nil && connect.CodeOf(err) != connect.CodeNotFound {
		return errLost
	}
	return nil
}

func (s *session) ping(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pingEvery):
		}
		ctx, cancel := context.WithTimeout(ctx, stepTimeout)
		err := s.socket.Ping(ctx)
		cancel()
		if err != nil {
			return errGone
		}
	}
}

// hangUp leaves a shell that it cannot reach to maxLife.
func (s *session) hangUp(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), hangUpTimeout)
	defer cancel()
	if s.Runs(ctx) {
		kill := &processpb.SendSignalRequest{Process: s.shell, Signal: processpb.Signal_SIGNAL_SIGKILL}
		_, _ = s.Processes.SendSignal(ctx, kill)
	}
}
