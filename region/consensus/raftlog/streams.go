package raftlog

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"time"

	"github.com/hashicorp/raft"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/transport/portmux"
)

// An addressBook lets a voter's address change between runs. Raft falls back on the
// one in its log.
type addressBook struct {
	fixed  []*directorypb.Member
	lookup func(name string) string
}

func (b *addressBook) ServerAddr(id raft.ServerID) (raft.ServerAddress, error) {
	if voter := directorypb.Find(b.fixed, string(id)); voter != nil {
		return raft.ServerAddress(voter.Address), nil
	}
	if b.lookup != nil {
		if address := b.lookup(string(id)); address != "" {
			return raft.ServerAddress(address), nil
		}
	}
	return "", fmt.Errorf("no address is known for voter %s", id)
}

// streams are the connections of one protocol, in both directions.
type streams struct {
	net.Listener
	address, protocol string
	tls               *tls.Config
	track             func(*tls.Conn)
	incarnation       *incarnation
}

func newStreams(cfg Config, protocol string, incarnation *incarnation) *streams {
	return &streams{
		Listener:    cfg.Mux.Listen(protocol, cfg.TLS),
		address:     cfg.Address,
		protocol:    protocol,
		tls:         cfg.TLS,
		track:       cfg.Track,
		incarnation: incarnation,
	}
}

func (s *streams) Addr() net.Addr { return advertised(s.address) }

func (s *streams) Accept() (net.Conn, error) {
	for {
		conn, err := s.Listener.Accept()
		if err != nil || s.incarnation.admits(conn) {
			return s.tracked(conn, err)
		}
		conn.Close()
	}
}

func (s *streams) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	config, err := s.incarnation.dialConfig(s.tls)
	if err != nil {
		return nil, err
	}
	conn, err := portmux.Dial(ctx, string(address), s.protocol, config)
	if err == nil {
		s.incarnation.askSoon(string(address))
	}
	return s.tracked(conn, err)
}

func (s *streams) tracked(conn net.Conn, err error) (net.Conn, error) {
	if conn, ok := conn.(*tls.Conn); ok && s.track != nil {
		s.track(conn)
	}
	return conn, err
}

type advertised string

func (a advertised) Network() string { return "tcp" }
func (a advertised) String() string  { return string(a) }
