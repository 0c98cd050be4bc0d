// Package mounts connects a sandbox to its volumes. Each mount has a connection of its
// own, which the node makes, so a guest never says which volume it wants.
package mounts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"time"

	"skerry.dev/skerry/proto/volumepb"
)

const (
	// guestTimeout bounds one greeting, with the start of the mounter.
	guestTimeout = 30 * time.Second
	// freezeTimeout is how long a guest can keep a snapshot waiting.
	freezeTimeout = 10 * time.Second

	minRedialPause = 5 * time.Millisecond
	maxRedialPause = 2 * time.Second
)

// A Sandbox is one running copy, and what it is to have mounted.
type Sandbox struct {
	ID     string
	Mounts []*volumepb.Mount
	Homes  *Homes
	// Daemon reaches the guest's daemon, and Dial its other ports.
	Daemon http.RoundTripper
	Dial   func(ctx context.Context, port uint16) (net.Conn, error)
	// Named is closed once the record names this copy. Its requests wait for that.
	Named <-chan struct{}
}

// Attach returns once the guest has these mounts and no others, or has failed to. Either
// way they are served, and tried again, until ctx ends.
func (s *Sandbox) Attach(ctx context.Context) (err error) {
	if len(s.Mounts) == 0 {
		conn, err := s.connect(ctx, "")
		if err == nil {
			conn.Close()
		}
		return err
	}
	for _, mount := range s.Mounts {
		var conn *volumepb.Conn
		if err == nil {
			conn, err = s.connect(ctx, mount.Path)
		}
		go s.keep(ctx, mount, conn)
	}
	return err
}

// keep serves a mount over one connection after another. The first may be nil.
func (s *Sandbox) keep(ctx context.Context, mount *volumepb.Mount, conn *volumepb.Conn) {
	for pause := minRedialPause; ; pause = min(2*pause, maxRedialPause) {
		if conn != nil {
			began := time.Now()
			s.serve(ctx, mount, conn)
			if time.Since(began) > maxRedialPause {
				pause = minRedialPause
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
			conn, _ = s.connect(ctx, mount.Path) // the guest's programs are told, by EIO
		}
	}
}

func (s *Sandbox) serve(ctx context.Context, mount *volumepb.Mount, conn *volumepb.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	select {
	case <-s.Named:
	case <-ctx.Done():
	}
	for {
		req := &volumepb.Request{}
		if conn.Receive(req) != nil || ctx.Err() != nil {
			return
		}
		req.SandboxId = s.ID
		if conn.Send(s.Homes.ask(ctx, mount, req)) != nil {
			return
		}
	}
}

// connect starts the mounter if none listens.
func (s *Sandbox) connect(ctx context.Context, path string) (*volumepb.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, guestTimeout)
	defer cancel()
	conn, err := s.Dial(ctx, volumepb.Port)
	if err != nil {
		started := s.startMounter(ctx) // another mount may have been quicker
		if conn, err = s.Dial(ctx, volumepb.Port); err != nil {
			return nil, cmp.Or(started, err)
		}
	}
	hello := &volumepb.Hello{Path: path, Session: rand.Uint64()}
	for _, m := range s.Mounts {
		hello.Mounts = append(hello.Mounts, &volumepb.Mount{VolumeId: m.VolumeId, Name: m.Name, Path: m.Path})
	}
	return greet(ctx, volumepb.NewConn(conn), hello)
}

func (s *Sandbox) startMounter(ctx context.Context) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://guest"+volumepb.StartPath, nil)
	if err != nil {
		return err
	}
	resp, err := s.Daemon.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	switch text, _ := io.ReadAll(io.LimitReader(resp.Body, 500)); resp.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusNotFound:
		return errors.New("its snapshot is from a release without volumes; take one with memory=false, and use that")
	default:
		return fmt.Errorf("starting its mounter: %q", text)
	}
}

// greet closes conn if it fails.
func greet(ctx context.Context, conn *volumepb.Conn, hello *volumepb.Hello) (*volumepb.Conn, error) {
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	welcome := &volumepb.Welcome{}
	err := conn.Send(hello)
	if err == nil {
		err = conn.Receive(welcome)
	}
	if !stop() {
		err = ctx.Err()
	} else if welcome.Problem != "" {
		err = fmt.Errorf("%.500s", welcome.Problem)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// Freeze keeps the guest from beginning an operation until thaw, and waits for those
// under way. A guest that does not go along spoils only its own. s may be nil.
func (s *Sandbox) Freeze(ctx context.Context) (thaw func()) {
	if s == nil || len(s.Mounts) == 0 {
		return func() {}
	}
	ctx, cancel := context.WithTimeout(ctx, freezeTimeout)
	defer cancel()
	raw, err := s.Dial(ctx, volumepb.Port)
	if err != nil {
		return func() {}
	}
	conn := volumepb.NewConn(raw)
	_ = conn.SetDeadline(time.Now().Add(freezeTimeout))
	if conn.Send(&volumepb.Hello{Freeze: true}) == nil {
		_ = conn.Receive(&volumepb.Welcome{})
	}
	return func() {
		// If the snapshot has cut this connection it has cut the mounts', and a new one ends the freeze.
		_ = conn.SetDeadline(time.Now().Add(freezeTimeout))
		_ = conn.Send(&volumepb.Hello{})
		conn.Close()
	}
}

// Release frees the sandbox's locks, and the files that were kept only because it had them open.
func (s *Sandbox) Release(ctx context.Context) {
	for _, mount := range s.Mounts {
		release := &volumepb.Request_Release{Release: &volumepb.Nothing{}}
		s.Homes.ask(ctx, mount, &volumepb.Request{SandboxId: s.ID, Kind: release}) // or they age out
	}
}
