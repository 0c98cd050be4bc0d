// Package command runs commands and terminals: E2B's process service.
package command

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/node/guest/account"
	"skerry.dev/skerry/node/guest/keepalive"
	"skerry.dev/skerry/node/guest/spawn"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/e2b/processpb"
	"skerry.dev/skerry/proto/guestpb"
)

const (
	maxTagSize = 256
	// killWait is how long a kill's reply waits for the process to be gone.
	killWait = 2 * time.Second
)

// Service implements processpb.ProcessHandler.
type Service struct {
	spawner  *spawn.Spawner
	accounts *account.Database
	env      atomic.Pointer[map[string]string]
	commands registry
	// watchedExit has a token when AwaitExit has to look again.
	watchedExit chan struct{}
}

// NewService returns a service with no commands.
func NewService(spawner *spawn.Spawner, accounts *account.Database) *Service {
	s := &Service{spawner: spawner, accounts: accounts, watchedExit: make(chan struct{}, 1)}
	s.SetEnv(nil)
	return s
}

// SetEnv sets the variables that later commands get. It keeps env.
func (s *Service) SetEnv(env map[string]string) { s.env.Store(&env) }

// Flush makes every stream send the output that there is, and end with an error.
// The commands go on.
func (s *Service) Flush() {
	for _, rec := range s.commands.records() {
		rec.log.flush()
	}
}

// Mark notes how much output clients have been sent, ahead of a snapshot.
func (s *Service) Mark(name string) {
	for _, rec := range s.commands.records() {
		rec.log.mark(name)
	}
}

// Rewind makes a copy of that snapshot deliver output from the mark on.
func (s *Service) Rewind(name string) {
	for _, rec := range s.commands.records() {
		rec.log.rewind(name)
	}
}

// Start runs a command and follows it. The command outlives a disconnect, but
// not the call's deadline.
func (s *Service) Start(
	ctx context.Context, req *processpb.StartRequest, stream *connect.ServerStream[processpb.StartResponse],
) error {
	header := stream.Conn().RequestHeader()
	user, err := s.accounts.FromHeader(header)
	if err != nil {
		return connect.NewError(connect.CodeUnauthenticated, err)
	}
	pingEvery, err := keepalive.Interval(header)
	if err != nil {
		return err
	}
	if len(req.GetTag()) > maxTagSize {
		return invalid("a tag has at most %d bytes", maxTagSize)
	}
	cmd, err := describe(req.GetProcess(), user, *s.env.Load())
	if err != nil {
		return err
	}
	c, err := s.commands.add(req.Tag, func() (*command, error) { return launch(s.spawner, cmd, req) })
	if err != nil {
		return err
	}

	stream.ResponseHeader().Set(guestpb.ProgramHeader, programOf(req.GetProcess()))
	r := c.log.attach()
	deadline, _ := ctx.Deadline()
	go func() {
		c.supervise(deadline, func() { s.commands.retire(c) })
		s.announceExit(c.log)
		s.commands.trim()
	}()
	return follow(ctx, c.pid, r, pingEvery, func(e *processpb.Event) error {
		return stream.Send(&processpb.StartResponse{Event: e})
	})
}

// Connect follows a command that is running or has lately finished.
func (s *Service) Connect(
	ctx context.Context, req *processpb.ConnectRequest, stream *connect.ServerStream[processpb.ConnectResponse],
) error {
	header := stream.Conn().RequestHeader()
	pingEvery, err := keepalive.Interval(header)
	if err != nil {
		return err
	}
	rec, err := s.commands.find(req.GetProcess())
	if err != nil {
		return err
	}
	r, err := attachAsAsked(rec.log, header)
	if err != nil {
		return invalid("bad %s: %w", api.HeaderOutputOffset, err)
	}
	stream.ResponseHeader().Set(api.HeaderOutputOffset, strconv.FormatUint(r.offset, 10))
	return follow(ctx, rec.pid, r, pingEvery, func(e *processpb.Event) error {
		return stream.Send(&processpb.ConnectResponse{Event: e})
	})
}

func attachAsAsked(log *outputLog, header http.Header) (*reader, error) {
	value := header.Get(api.HeaderOutputOffset)
	if value == "" {
		return log.attach(), nil
	}
	offset, err := strconv.ParseUint(value, 10, 64)
	if err != nil {
		return nil, err
	}
	return log.attachAt(offset)
}

// List returns the running commands, oldest first.
func (s *Service) List(context.Context, *processpb.ListRequest) (*processpb.ListResponse, error) {
	resp := new(processpb.ListResponse)
	for _, c := range s.commands.list() {
		resp.Processes = append(resp.Processes, &processpb.ListResponse_Command{Config: c.config, Pid: c.pid, Tag: c.tag})
	}
	return resp, nil
}

// Update resizes a command's terminal.
func (s *Service) Update(_ context.Context, req *processpb.UpdateRequest) (*processpb.UpdateResponse, error) {
	c, err := s.commands.findRunning(req.GetProcess())
	switch {
	case err != nil:
		return nil, err
	case req.GetPty() == nil:
		return &processpb.UpdateResponse{}, nil
	case !c.stdio.terminal:
		return nil, invalid("process %d has no terminal to resize", c.pid)
	}
	return &processpb.UpdateResponse{}, c.stdio.resize(req.GetPty().GetSize())
}

// SendSignal signals a command's process group, or kills the command and all that
// it started. E2B names two signals, and any other is taken by its number.
func (s *Service) SendSignal(
	ctx context.Context, req *processpb.SendSignalRequest,
) (*processpb.SendSignalResponse, error) {
	c, err := s.commands.findRunning(req.GetProcess())
	if err != nil {
		return nil, err
	}
	switch signal := syscall.Signal(req.GetSignal()); {
	case signal == syscall.SIGKILL:
		c.process.KillTree()
		select { // so that a List after the reply does not show it
		case <-c.running.Done():
		case <-ctx.Done():
		case <-time.After(killWait):
		}
	case signal >= syscall.SIGHUP && signal <= syscall.SIGSYS:
		c.process.Signal(signal)
	default:
		return nil, invalid("cannot send %v; use SIGNAL_SIGTERM, SIGNAL_SIGKILL or a number from 1 to 31", req.GetSignal())
	}
	return &processpb.SendSignalResponse{}, nil
}

func invalid(format string, args ...any) error {
	return connect.NewError(connect.CodeInvalidArgument, fmt.Errorf(format, args...))
}

func notFound(format string, args ...any) error {
	return connect.NewError(connect.CodeNotFound, fmt.Errorf(format, args...))
}
