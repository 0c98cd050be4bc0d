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

// A log that an operator has made anew begins an era. Raft knows nothing of that: voters
// from before could outvote its one voter, or follow each other beside it. So a connection
// names its era, and only the same is let in. And a voter asks others for theirs, before it
// first leads and whenever it connects. One that hears of a later era stops, sets its log
// aside, and starts again with none, as a newcomer.

// ErrSuperseded is why a voter has to be opened again.
var ErrSuperseded = errors.New("its Raft group has been restored or recovered without it")

const (
	eraFile   = "era"
	eraFormat = 1
	// eraPrefix goes before the number in TLS's server name. The first era has none.
	eraPrefix = "era-"
	// eraSuffix goes after a group's protocol, for the one in which a voter tells its era.
	eraSuffix = "/era"
)

type era struct {
	cfg Config
	// stop, if not nil, is called with ErrSuperseded.
	stop func(error)
	// asked is closed once the peers have been asked for the first time.
	asked  chan struct{}
	asking sync.Map // addresses

	mu         sync.Mutex
	number     uint64
	superseded bool
	// blank says that the voter has no log and has let nobody in, so that any era may have it.
	blank bool
}

// openEra sets aside a log that has been superseded.
func openEra(cfg Config, stop func(error)) (*era, error) {
	saved, err := readEra(cfg.Dir)
	if err == nil && saved.Superseded {
		kept := keptName(cfg.Dir)
		cfg.Logger.Warn("starting with an empty log, since its group has been restored or recovered without it", "group", cfg.Protocol, "kept", kept)
		if err = os.Rename(cfg.Dir, kept); err == nil {
			err = writeEra(cfg.Dir, saved.Number, false)
		}
	}
	return &era{cfg: cfg, stop: stop, number: saved.Number, asked: make(chan struct{})}, err
}

func readEra(dir string) (*backuppb.Incarnation, error) {
	saved := &backuppb.Incarnation{}
	if err := stored.Read(filepath.Join(dir, eraFile), saved, eraFormat); !errors.Is(err, os.ErrNotExist) {
		return saved, err
	}
	return saved, nil
}

func writeEra(dir string, number uint64, superseded bool) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := stored.Write(filepath.Join(dir, eraFile), &backuppb.Incarnation{Format: eraFormat, Number: number, Superseded: superseded}); err != nil {
		return err
	}
	return errors.Join(stored.Sync(dir), stored.Sync(filepath.Dir(dir)))
}

// keptName is where a log goes that is replaced.
func keptName(dir string) string {
	return dir + ".before-" + time.Now().UTC().Format("20060102T150405.000Z")
}

func (e *era) get() (number uint64, superseded bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.number, e.superseded
}

// mayFound is false once the group is known to exist.
func (e *era) mayFound() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.number != 0 || e.superseded {
		return false
	}
	e.blank = false // it is about to have a log
	return true
}

// mayLead waits until the peers have been asked.
func (e *era) mayLead() bool {
	<-e.asked
	_, superseded := e.get()
	return !superseded
}

// start is called before any connection comes.
func (e *era) start(blank bool, peers []Peer) {
	e.mu.Lock()
	e.blank = blank
	e.mu.Unlock()
	go func() {
		defer close(e.asked)
		var asks sync.WaitGroup
		for _, p := range peers {
			if p.Name != e.cfg.Name {
				asks.Go(func() { e.ask(p.Address) })
			}
		}
		asks.Wait()
	}()
}

// hear takes in another voter's era. The caller holds mu.
func (e *era) hear(number uint64) {
	if number <= e.number || e.superseded {
		return
	}
	err := writeEra(e.cfg.Dir, number, !e.blank)
	if err != nil {
		e.cfg.Logger.Error("saving the era of a Raft group", "group", e.cfg.Protocol, "error", err)
	} else if e.blank {
		e.number = number
		return
	}
	e.superseded = true
	if e.stop != nil {
		e.stop(ErrSuperseded)
	}
}

func (e *era) ask(address string) {
	if number, err := AskEra(address, e.cfg.Protocol, e.cfg.TLS); err == nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.hear(number)
	}
}

// askSoon asks in the background, and one peer at most once in probeTimeout.
func (e *era) askSoon(address string) {
	if _, busy := e.asking.LoadOrStore(address, true); !busy {
		time.AfterFunc(probeTimeout, func() { e.asking.Delete(address) })
		go e.ask(address)
	}
}

// close keeps an answer that comes late from the directory, which another may have opened.
func (e *era) close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.superseded = true
}

// admits reports whether a connection that has come in is of this era.
func (e *era) admits(conn net.Conn) bool {
	var number uint64
	if conn, ok := conn.(*tls.Conn); ok {
		if digits, ok := strings.CutPrefix(conn.ConnectionState().ServerName, eraPrefix); ok {
			number, _ = strconv.ParseUint(digits, 10, 64)
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.hear(number)
	if e.superseded || number != e.number {
		return false
	}
	e.blank = false
	return true
}

// dialing returns the configuration for a connection of this era.
func (e *era) dialing(config *tls.Config) (*tls.Config, error) {
	number, superseded := e.get()
	if superseded {
		return nil, ErrSuperseded
	}
	if number != 0 {
		config = config.Clone()
		config.ServerName = fmt.Sprint(eraPrefix, number)
	}
	return config, nil
}

// tell answers AskEra until the listener is closed.
func (e *era) tell(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		number, _ := e.get()
		_ = binary.Write(conn, binary.BigEndian, number) // eight bytes never have to wait for the reader
		conn.Close()
	}
}

// AskEra returns that of the voter at an address. It fails unless one runs there.
func AskEra(address, protocol string, config *tls.Config) (number uint64, _ error) {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	conn, err := portmux.Dial(ctx, address, protocol+eraSuffix, config)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	err = binary.Read(conn, binary.BigEndian, &number)
	return number, err
}
