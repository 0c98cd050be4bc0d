package store

import (
	"context"
	"sync"
	"time"

	"skerry.dev/skerry/proto/nodepb"
)

const (
	// recentFor is more than a standby takes to ask for a checkpoint.
	recentFor      = 5 * time.Second
	maxRecent      = 4096
	maxRecentBytes = 2 * remotePackBytes
)

// recentUploads holds what this node has just written, so that it is not read back to be
// sent to another region. The zero value is empty.
type recentUploads struct {
	mu        sync.Mutex
	manifests map[string]Manifest // by refPath
	bytes     int
}

func (m Manifest) heldBytes() (total int) {
	for _, pack := range m.packs {
		total += cap(pack)
	}
	return total
}

func (r *recentUploads) add(ref *nodepb.StoredRef, m Manifest) {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := refPath(ref)
	r.remove(key)
	if len(r.manifests) >= maxRecent {
		return
	}
	if r.bytes+m.heldBytes() > maxRecentBytes {
		m.packs = nil
	}
	if r.manifests == nil {
		r.manifests = map[string]Manifest{}
	}
	r.manifests[key] = m
	r.bytes += m.heldBytes()
	time.AfterFunc(recentFor, func() { r.forget(key) })
}

func (r *recentUploads) forget(key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.remove(key)
}

// remove is forget, for a caller that holds mu.
func (r *recentUploads) remove(key string) {
	r.bytes -= r.manifests[key].heldBytes()
	delete(r.manifests, key)
}

// ManifestToSend is Manifest, but costs no request just after this node has stored the snapshot.
func (s *Store) ManifestToSend(ctx context.Context, ref *nodepb.StoredRef) (Manifest, error) {
	if err := checkRef(ref); err != nil {
		return Manifest{}, err
	}
	s.recent.mu.Lock()
	m, ok := s.recent.manifests[refPath(ref)]
	s.recent.mu.Unlock()
	if ok {
		return m, nil
	}
	return s.Manifest(ctx, ref)
}
