// Package volume keeps the volumes whose home is this node, and answers the requests
// of guests and of the content API. docs/volumes.md describes the format.
//
// Names, owners, modes and links are records in a database, and the host has only a
// numbered file for each file's data. So nothing that a user says is ever a host's path.
package volume

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/region/stored"
)

// idleFor is how long a volume stays open unused.
const idleFor = 10 * time.Minute

// errGone is for a volume that is not here.
var errGone = syscall.ENODEV

// A Home is safe for concurrent use.
type Home struct {
	dir    string
	logger *slog.Logger

	mu     sync.Mutex
	closed bool
	slots  map[string]*slot
}

// A slot is a volume that is in use or has lately been.
type slot struct {
	users int         // guarded by Home.mu
	idle  *time.Timer // the same

	mu     sync.Mutex // held while it is made, opened or erased
	volume *volume    // nil unless it is open
}

// NewHome does not touch dir until a volume is made.
func NewHome(dir string, logger *slog.Logger) *Home {
	return &Home{dir: dir, logger: logger, slots: map[string]*slot{}}
}

// Close waits for the operations under way, and fails later ones.
func (h *Home) Close() {
	h.mu.Lock()
	h.closed = true
	slots := h.slots
	h.slots = nil
	h.mu.Unlock()
	for _, s := range slots {
		s.mu.Lock()
		s.shut(syscall.EAGAIN)
		s.mu.Unlock()
	}
}

// shut is called with mu held, or on a slot that nobody else has.
func (s *slot) shut(why error) {
	if s.volume != nil {
		s.volume.close(why)
		s.volume = nil
	}
}

// enter returns a volume's slot, locked. leave has to be called once it is unlocked.
func (h *Home) enter(id string) (s *slot, leave func(), err error) {
	if _, ok := ids.BirthRegion(id); !ok {
		return nil, nil, errGone
	}
	h.mu.Lock()
	if h.closed {
		h.mu.Unlock()
		return nil, nil, syscall.EAGAIN
	}
	if s = h.slots[id]; s == nil {
		s = &slot{}
		s.idle = time.AfterFunc(idleFor, func() { h.retire(id, s) })
		h.slots[id] = s
	}
	s.users++
	h.mu.Unlock()
	s.mu.Lock()
	return s, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		s.users--
		s.idle.Reset(idleFor)
	}, nil
}

func (h *Home) retire(id string, s *slot) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if s.users == 0 && h.slots[id] == s {
		delete(h.slots, id)
		s.shut(syscall.EAGAIN)
	}
}

// use keeps a volume open while work runs.
func (h *Home) use(id string, work func(*volume) error) error {
	s, leave, err := h.enter(id)
	if err != nil {
		return err
	}
	defer leave()
	if s.volume == nil {
		s.volume, err = open(filepath.Join(h.dir, id), h.logger.With("volume", id))
	}
	v := s.volume
	if s.mu.Unlock(); err != nil {
		return err
	}
	return work(v)
}

// Obey makes a volume or erases one. Either may be repeated.
func (h *Home) Obey(order *volumepb.Order) error {
	s, leave, err := h.enter(order.VolumeId)
	if err != nil {
		return err
	}
	defer leave()
	defer s.mu.Unlock()
	dir := filepath.Join(h.dir, order.VolumeId)
	header := filepath.Join(dir, headerFile)
	if order.Erase {
		s.shut(errGone)
		// The header goes first, so that half of a volume is never served.
		if err := os.Remove(header); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return os.RemoveAll(dir)
	}
	if _, err := os.Stat(header); !errors.Is(err, fs.ErrNotExist) {
		return err
	} else if err := os.MkdirAll(filepath.Join(dir, dataDir), 0o700); err != nil {
		return err
	} else if err := plantTree(filepath.Join(dir, treeFile)); err != nil {
		return err
	} else if err := stored.Write(header, &volumepb.Header{Format: volumepb.Format, LimitBytes: order.LimitBytes}); err != nil {
		return err
	}
	return errors.Join(stored.Sync(dir), stored.Sync(h.dir), stored.Sync(filepath.Dir(h.dir)))
}
