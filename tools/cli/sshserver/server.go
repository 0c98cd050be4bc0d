// Package sshserver is an SSH server that runs beside its client, as that one's ProxyCommand.
// It turns sessions into a sandbox's commands, and forwarded ports into connections that the
// sandbox makes. So a sandbox needs no server and no open port, and the API key is the only credential.
package sshserver

import (
	"context"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"sync"

	"golang.org/x/crypto/ssh"

	"skerry.dev/skerry/proto/api/tcpstream"
	skerry "skerry.dev/skerry/sdk/go"
)

const (
	// DefaultUser stands for the template's user, since a client has to name one.
	DefaultUser = "_default"

	// version starts as OpenSSH's does, or that client would not say when its stdout has been closed.
	version = "SSH-2.0-OpenSSH_compatible Skerry"
)

// A Server serves one sandbox.
type Server struct {
	Sandbox *skerry.Sandbox
	// Secret gives the host key. That proves nothing over a pipe, but a client that keeps it must
	// find it unchanged the next time.
	Secret string
	// Warn is told why a forwarded connection was refused, which a quiet client does not show.
	Warn func(error)
}

// Serve returns once the client has left or ctx has ended, and its commands have been hung up.
// It asks for no credential, so nobody but the user may be able to reach conn.
func (s Server) Serve(ctx context.Context, conn net.Conn) error {
	config, err := s.config()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { conn.Close() })
	client, channels, requests, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return fmt.Errorf("the SSH handshake: %w", err)
	}
	go s.refuseAll(requests)

	sandbox := s.Sandbox
	if user := client.User(); user != DefaultUser {
		sandbox = sandbox.As(user)
	}
	var sessions sync.WaitGroup
	for opening := range channels {
		switch opening.ChannelType() {
		case "session":
			sessions.Go(func() { serveSession(ctx, sandbox, opening) })
		case "direct-tcpip":
			go s.forward(ctx, opening)
		default:
			s.refuse(opening, ssh.UnknownChannelType,
				fmt.Errorf("only sessions and TCP ports are carried, and not %.40q", opening.ChannelType()))
		}
	}
	cancel()
	sessions.Wait()
	return nil
}

func (s Server) config() (*ssh.ServerConfig, error) {
	seed, err := hkdf.Key(sha256.New, []byte(s.Secret), nil, "skerry ssh host key", ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	key, err := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(seed))
	if err != nil {
		return nil, err
	}
	config := &ssh.ServerConfig{NoClientAuth: true, ServerVersion: version}
	config.AddHostKey(key)
	return config, nil
}

// forward serves a connection of -L, -D or -W.
func (s Server) forward(ctx context.Context, opening ssh.NewChannel) {
	var to struct {
		Host       string
		Port       uint32
		OriginHost string
		OriginPort uint32
	}
	if err := ssh.Unmarshal(opening.ExtraData(), &to); err != nil {
		s.refuse(opening, ssh.ConnectionFailed, err)
		return
	}
	conn, err := s.Sandbox.DialHost(ctx, to.Host, int(to.Port))
	if err != nil {
		s.refuse(opening, ssh.ConnectionFailed, err)
		return
	}
	channel, requests, err := opening.Accept()
	if err != nil {
		conn.Close()
		return
	}
	go ssh.DiscardRequests(requests)
	// SSH has no way to reset a connection, so only this tells a cut from an end.
	if err := conn.Join(channel); errors.Is(err, tcpstream.ErrCut) && ctx.Err() == nil {
		s.Warn(fmt.Errorf("port %d: %w", to.Port, err))
	}
}

// refuseAll answers the requests that are for the whole connection. To a keepalive any answer will do.
func (s Server) refuseAll(requests <-chan *ssh.Request) {
	for request := range requests {
		if request.Type == "tcpip-forward" || request.Type == "streamlocal-forward@openssh.com" {
			s.Warn(errors.New("ports are carried into a sandbox, with -L and -D, and not out of it with -R"))
		}
		_ = request.Reply(false, nil) // fails only if the client has left
	}
}

func (s Server) refuse(opening ssh.NewChannel, reason ssh.RejectionReason, cause error) {
	s.Warn(cause)
	_ = opening.Reject(reason, cause.Error()) // fails only if the client has left
}
