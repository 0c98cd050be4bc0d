package store

import (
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

// recentUploads keeps what this node has just written, so that it is not read back to be
// sent to another region. The zero value is empty.
type recentUploads struct {
	mu        sync.Mutex
	manifests map[string]Manifest // by refPath
	bytes     int
}

func (m Manifest) bytesInMemory() (total int) {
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
	if r.bytes+m.bytesInMemory() > maxRecentBytes {
		m.packs = nil
	}
	if r.manifests == nil {
		r.manifests = map[string]Manifest{}
	}
	r.manifests[key] = m
	r.bytes += m.bytesInMemory()
	time.AfterFunc(recentFor, func() { r.forget(key) })
}

func (r *recentUploads) forget(key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.remove(key)
}

// remove is forget, for a caller that holds mu.
func (r *recentUploads) remove(key string) {
	r.bytes -= r.manifests[key].bytesInMemory()
	delete(r.manifests, key)
}

// get returns a snapshot that this node has just stored.
func (r *recentUploads) get(ref *nodepb.StoredRef) (Manifest, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	m, ok := r.manifests[refPath(ref)]
	return m, ok
}
