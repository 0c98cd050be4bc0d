package volume

import (
	"path/filepath"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/volumepb"
)

// A header is a volume's header file, and its contents. Anyone may read those. They are edited
// under the volume's mu.
type header struct {
	dir     string
	current atomic.Pointer[volumepb.Header] // replaced, and never modified
}

func (h *header) get() *volumepb.Header { return h.current.Load() }

// identity is nil until the leader has said whose volume this is.
func (h *header) identity() *volumepb.Volume { return h.get().Volume }

func (h *header) edit(change func(*volumepb.Header)) error {
	next := proto.CloneOf(h.get())
	change(next)
	if err := writeHeader(h.dir, next); err != nil {
		return err
	}
	h.current.Store(next)
	return nil
}

func readHeader(dir string) (*volumepb.Header, error) {
	header := &volumepb.Header{}
	return header, stored.Read(filepath.Join(dir, headerFile), header, volumepb.Format)
}

func writeHeader(dir string, header *volumepb.Header) error {
	header.Format = volumepb.Format
	if err := stored.Write(filepath.Join(dir, headerFile), header); err != nil {
		return err
	}
	return stored.Sync(dir)
}
