package federation

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"sync"

	"connectrpc.com/connect"
	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/stored"
)

// Every process holds the whole directory, so it has to stay small.
const (
	maxKeys      = 10_000
	maxTenants   = 10_000
	maxTemplates = 100
)

// state is the federation's Raft state machine. Each change makes a new
// Directory, so readers and snapshots share them without locks.
type state struct {
	mu      sync.Mutex
	current *directorypb.Directory
	changed chan struct{} // closed when current is replaced
}

func newState() *state {
	return &state{current: &directorypb.Directory{Format: directorypb.Format}, changed: make(chan struct{})}
}

func (s *state) get() (*directorypb.Directory, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current, s.changed
}

func (s *state) set(d *directorypb.Directory) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.changed)
	s.current, s.changed = d, make(chan struct{})
}

// Apply returns the new Directory, or an error that leaves the old one.
func (s *state) Apply(entry *raft.Log) any {
	change := &directorypb.Change{}
	if err := stored.Decode(entry.Data, change, directorypb.Format); err != nil {
		// Skipping an entry would make this voter differ from the others for good.
		panic(fmt.Sprintf("federation log entry %d: %v", entry.Index, err))
	}
	current, _ := s.get()
	next := &directorypb.Directory{
		Format:    directorypb.Format,
		Version:   entry.Index,
		Tenants:   clone(current.Tenants),
		Keys:      clone(current.Keys),
		Regions:   clone(current.Regions),
		Templates: clone(current.Templates),
	}
	if err := edit(next, change); err != nil {
		return err
	}
	if len(next.Keys) > maxKeys || len(next.Tenants) > maxTenants || len(next.Templates) > maxTemplates {
		return connect.NewError(connect.CodeFailedPrecondition, fmt.Errorf(
			"a deployment holds at most %d keys, %d tenants and %d templates", maxKeys, maxTenants, maxTemplates))
	}
	s.set(next)
	return next
}

func edit(d *directorypb.Directory, change *directorypb.Change) error {
	switch kind := change.Kind.(type) {
	case *directorypb.Change_Seed:
		if len(d.Templates) == 0 {
			maps.Copy(d.Templates, kind.Seed.Templates)
		}
	case *directorypb.Change_PutTenant:
		d.Tenants[kind.PutTenant.Id] = kind.PutTenant
	case *directorypb.Change_PutKey:
		key := kind.PutKey
		if d.Tenants[key.Tenant] == nil {
			d.Tenants[key.Tenant] = &directorypb.Tenant{Id: key.Tenant}
		}
		d.Keys[key.Sha256] = key
	case *directorypb.Change_RevokeKeyId:
		maps.DeleteFunc(d.Keys, func(_ string, key *directorypb.Key) bool { return key.Id == kind.RevokeKeyId })
	case *directorypb.Change_PutRegion:
		d.Regions[kind.PutRegion.Name] = kind.PutRegion
	case *directorypb.Change_PutTemplate:
		d.Templates[kind.PutTemplate.Id] = kind.PutTemplate
	default:
		return connect.NewError(connect.CodeInvalidArgument, errors.New("unknown kind of change"))
	}
	return nil
}

// clone is maps.Clone, but never returns nil.
func clone[V any](m map[string]V) map[string]V {
	out := make(map[string]V, len(m)+1)
	maps.Copy(out, m)
	return out
}

func (s *state) Snapshot() (raft.FSMSnapshot, error) {
	current, _ := s.get()
	return snapshot{current}, nil
}

func (s *state) Restore(r io.ReadCloser) error {
	data, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	d := &directorypb.Directory{}
	if err := stored.Decode(data, d, directorypb.Format); err != nil {
		return fmt.Errorf("reading the federation's snapshot: %w", err)
	}
	s.set(d)
	return nil
}

type snapshot struct{ directory *directorypb.Directory }

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	data, err := proto.Marshal(s.directory)
	if err == nil {
		_, err = sink.Write(data)
	}
	return err // Raft closes or cancels the sink
}

func (snapshot) Release() {}
