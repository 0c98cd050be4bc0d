package raftlog

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"skerry.dev/skerry/proto/backuppb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/region/transport/portmux"
)

// When an operator rebuilds a Raft group from a backup or from one survivor, the group begins a
// new incarnation. Raft knows nothing of that: the old voters could outvote the new group's only
// voter, or elect a second leader among themselves. Two rules prevent it.
//
//   - A connection names its incarnation, and a voter accepts only its own.
//   - A voter asks the others for their incarnations, before it first leads and whenever it
//     connects. If it learns of a later one, it stops, sets its log aside, and starts again as
//     a newcomer with no log.
//
// On disk and on the wire, an incarnation is called an era.

// ErrSuperseded means that a voter has learnt of a later incarnation, and has to be opened again.
var ErrSuperseded = errors.New("its Raft group has been restored or recovered without it")

const (
	incarnationFile   = "era"
	incarnationFormat = 1
	// serverNamePrefix and the number make up the TLS server name. Incarnation 0 sends no name.
	serverNamePrefix = "era-"
	// protocolSuffix is added to a group's protocol, to name the one in which a voter gives its number.
	protocolSuffix = "/era"
)

// An incarnation is what one voter knows of its group's.
type incarnation struct {
	cfg Config
	// stop, if not nil, is called with ErrSuperseded.
	stop func(error)
	// asked is closed once the peers have been asked for the first time.
	asked  chan struct{}
	asking sync.Map // addresses

	mu         sync.Mutex
	number     uint64
	superseded bool
	// blank says that the voter has no log and has accepted no connection, so it may join any incarnation.
	blank bool
}

// openIncarnation reads the saved number. If the log has been superseded, it sets the log aside.
func openIncarnation(cfg Config, stop func(error)) (*incarnation, error) {
	saved, err := readIncarnation(cfg.Dir)
	if err != nil {
		return nil, err
	}
	if saved.Superseded {
		kept := keptName(cfg.Dir)
		cfg.Logger.Warn("starting with an empty log, since its group has been restored or recovered without it",
			"group", cfg.Protocol, "kept", kept)
		if err := os.Rename(cfg.Dir, kept); err != nil {
			return nil, err
		}
		if err := writeIncarnation(cfg.Dir, saved.Number, false); err != nil {
			return nil, err
		}
	}
	return &incarnation{cfg: cfg, stop: stop, number: saved.Number, asked: make(chan struct{})}, nil
}

func readIncarnation(dir string) (*backuppb.Incarnation, error) {
	saved := &backuppb.Incarnation{}
	if err := stored.Read(filepath.Join(dir, incarnationFile), saved, incarnationFormat); !errors.Is(err, os.ErrNotExist) {
		return saved, err
	}
	return saved, nil
}

func writeIncarnation(dir string, number uint64, superseded bool) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	saved := &backuppb.Incarnation{Format: incarnationFormat, Number: number, Superseded: superseded}
	if err := stored.Write(filepath.Join(dir, incarnationFile), saved); err != nil {
		return err
	}
	return errors.Join(stored.Sync(dir), stored.Sync(filepath.Dir(dir)))
}

// keptName is where a log goes that is replaced.
func keptName(dir string) string {
	return dir + ".before-" + time.Now().UTC().Format("20060102T150405.000Z")
}

func (inc *incarnation) get() (number uint64, superseded bool) {
	inc.mu.Lock()
	defer inc.mu.Unlock()
	return inc.number, inc.superseded
}

// mayFound is false once the group is known to exist.
func (inc *incarnation) mayFound() bool {
	inc.mu.Lock()
	defer inc.mu.Unlock()
	if inc.number != 0 || inc.superseded {
		return false
	}
	inc.blank = false // it is about to have a log
	return true
}

// mayLead waits until the peers have been asked.
func (inc *incarnation) mayLead() bool {
	<-inc.asked
	_, superseded := inc.get()
	return !superseded
}

// start is called before any connection comes.
func (inc *incarnation) start(blank bool, peers []Peer) {
	inc.mu.Lock()
	inc.blank = blank
	inc.mu.Unlock()
	go func() {
		defer close(inc.asked)
		var asks sync.WaitGroup
		for _, p := range peers {
			if p.Name != inc.cfg.Name {
				asks.Go(func() { inc.ask(p.Address) })
			}
		}
		asks.Wait()
	}()
}

// observe acts on another voter's number. The caller holds mu.
func (inc *incarnation) observe(number uint64) {
	if number <= inc.number || inc.superseded {
		return
	}
	err := writeIncarnation(inc.cfg.Dir, number, !inc.blank)
	if err != nil {
		inc.cfg.Logger.Error("saving the incarnation of a Raft group", "group", inc.cfg.Protocol, "error", err)
	} else if inc.blank {
		inc.number = number
		return
	}
	inc.superseded = true
	if inc.stop != nil {
		inc.stop(ErrSuperseded)
	}
}

func (inc *incarnation) ask(address string) {
	if number, err := AskIncarnation(address, inc.cfg.Protocol, inc.cfg.TLS); err == nil {
		inc.mu.Lock()
		defer inc.mu.Unlock()
		inc.observe(number)
	}
}

// askSoon asks in the background, and asks each peer at most once in probeTimeout.
func (inc *incarnation) askSoon(address string) {
	if _, busy := inc.asking.LoadOrStore(address, true); !busy {
		time.AfterFunc(probeTimeout, func() { inc.asking.Delete(address) })
		go inc.ask(address)
	}
}

// close keeps a late answer from being written to the directory, which another Log may have opened.
func (inc *incarnation) close() {
	inc.mu.Lock()
	defer inc.mu.Unlock()
	inc.superseded = true
}

// admits reports whether a connection that has come in is of this incarnation.
func (inc *incarnation) admits(conn net.Conn) bool {
	var number uint64
	if conn, ok := conn.(*tls.Conn); ok {
		if digits, ok := strings.CutPrefix(conn.ConnectionState().ServerName, serverNamePrefix); ok {
			number, _ = strconv.ParseUint(digits, 10, 64)
		}
	}
	inc.mu.Lock()
	defer inc.mu.Unlock()
	inc.observe(number)
	if inc.superseded || number != inc.number {
		return false
	}
	inc.blank = false
	return true
}

// dialConfig returns the TLS configuration that names this incarnation.
func (inc *incarnation) dialConfig(config *tls.Config) (*tls.Config, error) {
	number, superseded := inc.get()
	if superseded {
		return nil, ErrSuperseded
	}
	if number != 0 {
		config = config.Clone()
		config.ServerName = fmt.Sprint(serverNamePrefix, number)
	}
	return config, nil
}

// serve answers AskIncarnation until the listener is closed.
func (inc *incarnation) serve(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		number, _ := inc.get()
		_ = binary.Write(conn, binary.BigEndian, number) // eight bytes never have to wait for the reader
		conn.Close()
	}
}

// AskIncarnation returns the number of the voter at an address. It fails unless one runs there.
func AskIncarnation(address, protocol string, config *tls.Config) (number uint64, _ error) {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	conn, err := portmux.Dial(ctx, address, protocol+protocolSuffix, config)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	err = binary.Read(conn, binary.BigEndian, &number)
	return number, err
}
