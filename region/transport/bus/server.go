// Package bus carries a leader's commands to nodes, over NATS.
//
// Each scheduler embeds a server of its own, and each node connects to all of
// them. A command then takes one hop, and a new leader already has its
// connections.
package bus

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/ports"
)

const (
	// maxPayload holds the inventory of a node with every network slot in use.
	maxPayload = 2 << 20
	// sweepInterval is how often a server pings nodes. Its pings only free the connections of dead ones.
	sweepInterval = time.Minute
	// noResponders is the status with which NATS answers for a subject that nobody listens to.
	noResponders = "503"
)

// ErrNotConnected means that a command was certainly not delivered.
var ErrNotConnected = errors.New("it is not connected")

// A Server is one scheduler's end of the bus.
type Server struct {
	nats *server.Server
	conn *nats.Conn
	stop chan struct{}
	// waiting has a channel for each command that has not been answered, by its reply's subject.
	waiting sync.Map
}

// Listen starts a server for the nodes of the credentials' region.
func Listen(address ports.Address, creds *identity.Credentials, logger *slog.Logger) (*Server, error) {
	ns, err := server.NewServer(&server.Options{
		ServerName:                 creds.Name,
		Host:                       address.Host,
		Port:                       address.Port,
		NoSigs:                     true,
		NoSystemAccount:            true,
		MaxPayload:                 maxPayload,
		PingInterval:               sweepInterval,
		TLSConfig:                  creds.TLS(identity.ID{Role: identity.Node, Region: creds.Region}),
		TLSTimeout:                 5,
		CustomClientAuthentication: authenticator{},
	})
	if err != nil {
		return nil, err
	}
	log := &natsLogger{logger: logger, fatal: make(chan error, 1)}
	ns.SetLogger(log, false, false)
	ns.Start()
	s := &Server{nats: ns, stop: make(chan struct{})}
	select {
	case err = <-log.fatal:
	default:
		s.conn, err = nats.Connect("", nats.InProcessServer(ns), nats.MaxReconnects(-1))
	}
	if err == nil {
		_, err = s.conn.Subscribe(replySubject("*", "*"), s.takeReply)
	}
	if err != nil {
		ns.Shutdown()
		return nil, fmt.Errorf("starting NATS: %w", err)
	}
	go s.cutRemoved(creds)
	return s, nil
}

// cutRemoved disconnects each node that is locked out, until Close.
func (s *Server) cutRemoved(creds *identity.Credentials) {
	for {
		changed := creds.Lockout.Changed()
		s.disconnectLockedOut(creds)
		select {
		case <-changed:
		case <-s.stop:
			return
		}
	}
}

func (s *Server) disconnectLockedOut(creds *identity.Credentials) {
	all, err := s.nats.Connz(&server.ConnzOptions{Username: true, Limit: math.MaxInt32})
	if err != nil {
		return
	}
	for _, conn := range all.Conns {
		node := identity.ID{Role: identity.Node, Region: creds.Region, Name: conn.AuthorizedUser}
		if node.Name != "" && creds.Lockout.Has(node) { // our own connection has no name
			_ = s.nats.DisconnectClientByID(conn.Cid) // it may have left
		}
	}
}

// Send gives a node a command and waits for its reply. After any error but
// ErrNotConnected, the node may yet carry it out.
func (s *Server) Send(ctx context.Context, node string, command *nodepb.Command) (*nodepb.Reply, error) {
	data, err := proto.Marshal(command)
	if err != nil {
		return nil, err
	}
	subject := replySubject(node, rand.Text())
	replies := make(chan *nats.Msg, 1)
	s.waiting.Store(subject, replies)
	defer s.waiting.Delete(subject)
	if err := s.conn.PublishRequest(nodepb.Subject(node), subject, data); err != nil {
		return nil, err
	}
	select {
	case msg := <-replies:
		if msg.Header.Get("Status") == noResponders {
			return nil, ErrNotConnected
		}
		reply := &nodepb.Reply{}
		return reply, proto.Unmarshal(msg.Data, reply)
	case <-s.stop:
		return nil, nats.ErrConnectionClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// replySubject is where a node answers one command. No other node may publish there.
func replySubject(node, command string) string { return "skerry.v1.reply." + node + "." + command }

// takeReply hands a reply to the Send that waits for it, and drops a late one.
func (s *Server) takeReply(msg *nats.Msg) {
	if replies, ok := s.waiting.LoadAndDelete(msg.Subject); ok {
		replies.(chan *nats.Msg) <- msg
	}
}

// Close stops the server.
func (s *Server) Close() {
	close(s.stop)
	s.conn.Close()
	s.nats.Shutdown()
	s.nats.WaitForShutdown()
}

// authenticator lets a node hear its own commands and answer them, and no more.
type authenticator struct{}

func (authenticator) Check(client server.ClientAuthentication) bool {
	if addr := client.RemoteAddress(); addr != nil && addr.Network() == "pipe" {
		return true // our own connection, in this process
	}
	peer, err := identity.Peer(client.GetTLSConnectionState())
	if err != nil {
		return false
	}
	client.GetOpts().Username = peer.Name // which Connz gives
	client.RegisterUser(&server.User{Username: peer.Name, Permissions: &server.Permissions{
		Subscribe: &server.SubjectPermission{Allow: []string{nodepb.Subject(peer.Name)}},
		// NATS can permit each reply by itself, but that permission expires and ends with the connection.
		Publish: &server.SubjectPermission{Allow: []string{replySubject(peer.Name, "*")}},
	}})
	return true
}

type natsLogger struct {
	logger *slog.Logger
	fatal  chan error // NATS reports a port in use only through its log
}

func (l *natsLogger) Fatalf(format string, v ...any) {
	l.Errorf(format, v...)
	select {
	case l.fatal <- fmt.Errorf(format, v...):
	default:
	}
}

func (l *natsLogger) Errorf(format string, v ...any) {
	l.logger.Warn("nats: " + fmt.Sprintf(format, v...))
}
func (l *natsLogger) Warnf(format string, v ...any) { l.Errorf(format, v...) }
func (l *natsLogger) Noticef(string, ...any)        {}
func (l *natsLogger) Debugf(string, ...any)         {}
func (l *natsLogger) Tracef(string, ...any)         {}
