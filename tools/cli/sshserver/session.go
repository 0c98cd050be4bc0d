package sshserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/crypto/ssh"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/output"
)

const (
	// exitFailed is what ssh itself exits with when it is not the command that has failed.
	exitFailed = 255
	exitSignal = 128 // plus the signal's number
	sigpipe    = 13

	maxVariables      = 1024
	maxWaitingSignals = 16

	// loginShell prefers the user's own, unless that is missing or only refuses logins.
	loginShell = `case $SHELL in *sh) [ -x "$SHELL" ] && exec "$SHELL" -l;; esac; ` +
		`command -v bash >/dev/null && exec bash -l; exec sh -l`
)

// signalNumbers are those that Linux gives the signals of RFC 4254.
var signalNumbers = map[string]int{
	"HUP": 1, "INT": 2, "QUIT": 3, "ILL": 4, "ABRT": 6, "FPE": 8, "KILL": 9,
	"USR1": 10, "SEGV": 11, "USR2": 12, "PIPE": sigpipe, "ALRM": 14, "TERM": 15,
}

var errUnread = errors.New("the client's stdout is closed")

// A session is a channel that runs one command.
type session struct {
	sandbox *skerry.Sandbox
	channel ssh.Channel
	// opts are gathered from requests, until the command has Args.
	opts    skerry.CommandOptions
	sizes   chan skerry.TerminalSize // has the latest, if that has not been sent yet
	signals chan int
	unread  atomic.Bool // the client can no longer pass stdout on
	running sync.WaitGroup
}

// serveSession returns once the channel is closed and its command has ended or been hung up.
func serveSession(ctx context.Context, sandbox *skerry.Sandbox, opening ssh.NewChannel) {
	channel, requests, err := opening.Accept()
	if err != nil {
		return
	}
	s := &session{
		sandbox: sandbox,
		channel: channel,
		opts:    skerry.CommandOptions{Env: map[string]string{}},
		sizes:   make(chan skerry.TerminalSize, 1),
		signals: make(chan int, maxWaitingSignals),
	}
	ctx, hangUp := context.WithCancel(ctx)
	// Nothing here may wait for the sandbox: unread requests would stop the whole connection.
	for request := range requests {
		if s.opts.Args != nil {
			_ = request.Reply(s.control(request), nil)
			continue
		}
		_ = request.Reply(s.prepare(request) || s.control(request), nil)
		if s.opts.Args != nil {
			s.running.Go(func() { s.run(ctx) })
		}
	}
	hangUp()
	s.running.Wait()
}

// prepare takes a request that describes the command, and reports whether it was one.
func (s *session) prepare(request *ssh.Request) bool {
	var text struct{ Value string }
	switch request.Type {
	case "env":
		var variable struct{ Name, Value string }
		if ssh.Unmarshal(request.Payload, &variable) != nil || len(s.opts.Env) >= maxVariables {
			return false
		}
		s.opts.Env[variable.Name] = variable.Value
	case "pty-req":
		var pty struct {
			Term                         string
			Columns, Rows, Width, Height uint32
			Modes                        string
		}
		if ssh.Unmarshal(request.Payload, &pty) != nil {
			return false
		}
		s.opts.Env["TERM"] = pty.Term
		s.opts.Terminal = &skerry.TerminalSize{Columns: int(pty.Columns), Rows: int(pty.Rows)}
	case "shell":
		s.opts.Args = []string{"/bin/sh", "-c", loginShell}
	case "exec":
		if ssh.Unmarshal(request.Payload, &text) != nil {
			return false
		}
		// As under sshd it is no login shell, since a profile's output would break rsync and scp.
		s.opts.Args = []string{"/bin/bash", "-c", text.Value}
	case "subsystem":
		if ssh.Unmarshal(request.Payload, &text) != nil || text.Value != "sftp" {
			return false
		}
		s.opts.Args = []string{api.SFTPProgram}
	default:
		return false
	}
	return true
}

// control takes a request for the running command, and reports whether it was one.
func (s *session) control(request *ssh.Request) bool {
	switch request.Type {
	case "window-change":
		var size struct{ Columns, Rows, Width, Height uint32 }
		if ssh.Unmarshal(request.Payload, &size) != nil {
			return false
		}
		select {
		case <-s.sizes:
		default:
		}
		s.sizes <- skerry.TerminalSize{Columns: int(size.Columns), Rows: int(size.Rows)}
	case "signal":
		var signal struct{ Name string }
		if ssh.Unmarshal(request.Payload, &signal) != nil || signalNumbers[signal.Name] == 0 {
			return false
		}
		select {
		case s.signals <- signalNumbers[signal.Name]:
		default:
			return false
		}
	case "eow@openssh.com":
		s.unread.Store(true)
	default:
		return false
	}
	return true
}

// Write takes the command's stdout.
func (s *session) Write(p []byte) (int, error) {
	if s.unread.Load() {
		return 0, errUnread
	}
	return s.channel.Write(p)
}

func (s *session) run(ctx context.Context) {
	defer s.channel.Close()
	exit, err := s.exec(ctx, "~")
	if skerry.StatusOf(err) == http.StatusBadRequest && strings.Contains(err.Error(), "cwd") {
		exit, err = s.exec(ctx, "/") // as sshd does for a user without a home
	}
	switch {
	case ctx.Err() != nil:
		return
	case errors.Is(err, errUnread):
		exit = skerry.Exit{Code: exitSignal + sigpipe}
	case err != nil:
		exit = skerry.Exit{Code: exitFailed, Problem: err.Error()}
	}
	s.finish(exit)
}

func (s *session) exec(ctx context.Context, dir string) (skerry.Exit, error) {
	opts := s.opts
	opts.Dir = dir
	stdio := skerry.Stdio{
		In: input{ctx, s.channel}, Out: s, Err: s.channel.Stderr(), Resize: s.sizes, Signals: s.signals, HangUp: true,
	}
	return s.sandbox.Exec(ctx, opts, stdio)
}

// finish sends a shell's status also after a signal, for which OpenSSH would exit with 255.
func (s *session) finish(exit skerry.Exit) {
	if exit.Problem != "" {
		lineEnd := "\n"
		if s.opts.Terminal != nil {
			lineEnd = "\r\n" // the client's is raw
		}
		fmt.Fprint(s.channel.Stderr(), "skerry: ", output.Printable(exit.Problem), lineEnd)
	}
	_ = s.channel.CloseWrite() // these fail only if the client has left
	for name, number := range signalNumbers {
		if exit.Signal != "" && exit.Code == exitSignal+number {
			_, _ = s.channel.SendRequest("exit-signal", false, ssh.Marshal(struct {
				Name              string
				CoreDumped        bool
				Message, Language string
			}{Name: name, Message: exit.Signal}))
		}
	}
	if exit.Code < 0 || exit.Code > exitFailed {
		exit.Code = exitFailed // a system keeps only eight bits, which could be zero
	}
	_, _ = s.channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{uint32(exit.Code)}))
}

// input is a session's stdin. A channel gives io.EOF also when its client is lost, and the command
// must not take half of its input for the whole.
type input struct {
	ctx     context.Context
	channel ssh.Channel
}

func (in input) Read(p []byte) (int, error) {
	n, err := in.channel.Read(p)
	if errors.Is(err, io.EOF) {
		// Any answer shows that the client is still there, and so has ended its input itself.
		if _, lost := in.channel.SendRequest("keepalive@openssh.com", true, nil); lost != nil {
			<-in.ctx.Done()
			return n, in.ctx.Err()
		}
	}
	return n, err
}
