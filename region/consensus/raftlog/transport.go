package raftlog

import (
	"encoding/binary"
	"errors"
	"net"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

// A Transport is how a voter reaches the others.
type Transport interface {
	raft.Transport
	raft.WithPreVote
	raft.WithClose
	// AskLastIndex returns how long another voter's log is. Raft keeps that to itself.
	AskLastIndex(address string) (uint64, error)
	// Serve is called once Raft runs. The transport answers AskLastIndex with lastIndex.
	Serve(lastIndex func() uint64)
}

// A tlsTransport is the Transport of a real process: three protocols on its port.
type tlsTransport struct {
	*raft.NetworkTransport
	incarnation     *incarnation
	probes          *streams
	incarnationPort net.Listener
}

func newTLSTransport(cfg Config, incarnation *incarnation, addresses *addressBook, logger hclog.Logger) *tlsTransport {
	return &tlsTransport{
		NetworkTransport: raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
			Stream:                newStreams(cfg, cfg.Protocol, incarnation),
			ServerAddressProvider: addresses,
			MaxPool:               3,
			Timeout:               networkTimeout,
			Logger:                logger,
		}),
		incarnation:     incarnation,
		probes:          newStreams(cfg, cfg.Protocol+"/index", incarnation),
		incarnationPort: cfg.Mux.Listen(cfg.Protocol+protocolSuffix, cfg.OpenTLS),
	}
}

func (t *tlsTransport) Serve(lastIndex func() uint64) {
	go t.answerProbes(lastIndex)
	go t.incarnation.serve(t.incarnationPort)
}

func (t *tlsTransport) answerProbes(lastIndex func() uint64) {
	for {
		conn, err := t.probes.Accept()
		if err != nil {
			return
		}
		// Eight bytes never have to wait for the reader.
		_ = binary.Write(conn, binary.BigEndian, lastIndex())
		conn.Close()
	}
}

func (t *tlsTransport) AskLastIndex(address string) (uint64, error) {
	conn, err := t.probes.Dial(raft.ServerAddress(address), probeTimeout)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(probeTimeout)); err != nil {
		return 0, err
	}
	var index uint64
	err = binary.Read(conn, binary.BigEndian, &index)
	return index, err
}

// Close may be called twice, since Raft calls it too.
func (t *tlsTransport) Close() error {
	return errors.Join(t.probes.Close(), t.incarnationPort.Close(), t.NetworkTransport.Close())
}
