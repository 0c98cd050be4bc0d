package skerry

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/e2b/processpb"
)

// maxInputBytes is the most input in one message.
const maxInputBytes = 1 << 20

// CommandOptions describe a command. All but Args may be left out.
type CommandOptions struct {
	// Args are the program, which is looked for in PATH, and its arguments. No shell reads them.
	Args []string
	Env  map[string]string
	// Dir is the working directory, by default the user's home.
	Dir string
	// Timeout is when it is killed, with all that it started, whether or not a client is attached.
	Timeout time.Duration
	// Stdin keeps its input open for Send. Otherwise that is empty.
	Stdin bool
	// Terminal runs it on one. All its output is then written as stdout.
	Terminal *TerminalSize
	// Tag is a name that Commands shows. No two running commands have the same.
	Tag string
}

// TerminalSize is in characters. For zeros it is 80 by 24.
type TerminalSize struct{ Columns, Rows int }

func (t *TerminalSize) proto() *processpb.Terminal {
	if t == nil {
		return nil
	}
	return &processpb.Terminal{Size: &processpb.Terminal_Size{Cols: uint32(t.Columns), Rows: uint32(t.Rows)}}
}

// Bash returns the Args that run a script in a login shell.
func Bash(script string) []string { return []string{"/bin/bash", "-l", "-c", script} }

// A Command is a process in a sandbox, and how much of its output has been received.
// Wait, Detach and Exit are for one goroutine; the other methods may be called beside them.
type Command struct {
	PID uint32

	client   processpb.ProcessClient
	terminal bool

	events  func() (*processpb.Event, error) // nil while detached
	detach  func()
	offset  uint64
	dropped uint64
	exit    Exit
}

// Start runs a bash script. It has no deadline: ctx bounds only the start.
func (s *Sandbox) Start(ctx context.Context, script string) (*Command, error) {
	return s.StartCommand(ctx, CommandOptions{Args: Bash(script)})
}

// StartCommand starts a command; ctx bounds only that. Call Wait or Detach next, since
// a command waits for an attached client to take its output.
func (s *Sandbox) StartCommand(ctx context.Context, opts CommandOptions) (*Command, error) {
	if len(opts.Args) == 0 {
		return nil, errors.New("the command has no Args; the first names the program")
	}
	if i := slices.IndexFunc(opts.Args, func(arg string) bool { return !utf8.ValidString(arg) }); i >= 0 {
		return nil, fmt.Errorf("the argument %.80q is not UTF-8; pass it in a file or on stdin", opts.Args[i])
	}
	req := &processpb.StartRequest{
		Process: &processpb.Config{Cmd: opts.Args[0], Args: opts.Args[1:], Envs: opts.Env, Cwd: unlessEmpty(opts.Dir)},
		Pty:     opts.Terminal.proto(), Stdin: &opts.Stdin, Tag: unlessEmpty(opts.Tag),
	}
	c := &Command{client: s.guest().processes(), terminal: opts.Terminal != nil}
	open := func(ctx context.Context) (*connect.ServerStreamForClient[processpb.StartResponse], error) {
		ctx, call := connect.NewClientContext(ctx)
		if opts.Timeout > 0 { // the sandbox keeps this time, and so leaves out a pause
			call.RequestHeader().Set("Connect-Timeout-Ms", strconv.FormatInt(max(opts.Timeout.Milliseconds(), 1), 10))
		}
		return c.client.Start(ctx, req)
	}
	if _, err := attach(ctx, c, open, (*processpb.StartResponse).GetEvent); err != nil {
		return nil, err
	}
	return c, nil
}

func unlessEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// AttachOptions may be left out.
type AttachOptions struct {
	// Terminal says that the command is on one, which Send has to know.
	Terminal bool
}

// Attach finds a command that runs or has lately finished. Its output goes on from
// the first byte that no client has been sent. As after a start, call Wait or Detach next.
func (s *Sandbox) Attach(ctx context.Context, pid uint32, opts AttachOptions) (*Command, error) {
	c := &Command{PID: pid, client: s.guest().processes(), terminal: opts.Terminal}
	var err error
	if c.offset, err = c.connect(ctx, ""); err != nil {
		return nil, err
	}
	return c, nil
}

// CommandInfo describes a running command.
type CommandInfo struct {
	PID  uint32
	Args []string
	Tag  string
}

// Commands lists those that are running, oldest first.
func (s *Sandbox) Commands(ctx context.Context) ([]CommandInfo, error) {
	reply, err := s.guest().processes().List(ctx, &processpb.ListRequest{})
	var list []CommandInfo
	for _, p := range reply.GetProcesses() {
		list = append(list, CommandInfo{
			PID:  p.Pid,
			Args: append([]string{p.Config.GetCmd()}, p.Config.GetArgs()...),
			Tag:  p.GetTag(),
		})
	}
	return list, plain(ctx, err)
}

func (c *Command) selector() *processpb.Selector {
	return &processpb.Selector{By: &processpb.Selector_Pid{Pid: c.PID}}
}

// Send returns once the command's stdin or terminal has taken the data. The error's status
// is 404 if the command has ended, and 400 if its stdin is closed.
func (c *Command) Send(ctx context.Context, data []byte) error {
	for part := range slices.Chunk(data, maxInputBytes) {
		input := &processpb.Input{To: &processpb.Input_Stdin{Stdin: part}}
		if c.terminal {
			input.To = &processpb.Input_Pty{Pty: part}
		}
		if _, err := c.client.SendInput(ctx, &processpb.SendInputRequest{Process: c.selector(), Input: input}); err != nil {
			return plain(ctx, err)
		}
	}
	return nil
}

// CloseStdin ends the command's input. On a terminal, send Ctrl-D instead.
func (c *Command) CloseStdin(ctx context.Context) error {
	_, err := c.client.CloseStdin(ctx, &processpb.CloseStdinRequest{Process: c.selector()})
	return plain(ctx, err)
}

// Resize changes the size of the command's terminal.
func (c *Command) Resize(ctx context.Context, size TerminalSize) error {
	_, err := c.client.Update(ctx, &processpb.UpdateRequest{Process: c.selector(), Pty: size.proto()})
	return plain(ctx, err)
}

// Terminate sends SIGTERM to the command's process group.
func (c *Command) Terminate(ctx context.Context) error {
	return c.signal(ctx, processpb.Signal_SIGNAL_SIGTERM)
}

// Kill ends the command, and all that it started.
func (c *Command) Kill(ctx context.Context) error {
	return c.signal(ctx, processpb.Signal_SIGNAL_SIGKILL)
}

// Signal sends the command's process group the signal that has this number on Linux.
func (c *Command) Signal(ctx context.Context, number int) error {
	return c.signal(ctx, processpb.Signal(number))
}

func (c *Command) signal(ctx context.Context, signal processpb.Signal) error {
	_, err := c.client.SendSignal(ctx, &processpb.SendSignalRequest{Process: c.selector(), Signal: signal})
	return plain(ctx, err)
}
