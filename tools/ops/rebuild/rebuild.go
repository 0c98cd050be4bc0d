// Package rebuild gives a stopped scheduler new Raft groups, in which it is the only voter:
// from its own logs after a majority is lost, or from a backup.
package rebuild

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/consensus/backup"
	"skerry.dev/skerry/region/consensus/federation"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/membership/directory"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/join"
	"skerry.dev/skerry/scheduler"
	"skerry.dev/skerry/scheduler/state"
)

// A Plan has changed nothing until Commit. It keeps the scheduler from starting until Close.
type Plan struct {
	Scheduler string       `json:"scheduler"`
	Dir       string       `json:"dir"`
	Groups    []*Group     `json:"groups"`
	Effects   []api.Effect `json:"effects"`
	// NewMembers are those that a new host is given.
	NewMembers []string `json:"newMembers,omitempty"`

	self      *directorypb.Member
	authority []byte // the fingerprint of the deployment's certificate authority
	now       time.Time
	locks     []io.Closer
	setUpHost func() error // gives a new host its credentials; nil unless the host is new
}

// A Group is a Raft group that the plan makes anew.
type Group struct {
	// Name is "the federation" or "region NAME".
	Name string `json:"name"`
	// Others are the group's other members. They lose their votes and their logs.
	Others []string `json:"others"`
	// Kept is where its old log is, once that has been replaced.
	Kept string `json:"kept,omitempty"`

	kind scheduler.Group
	fsm  raft.FSM
}

func newPlan() *Plan { return &Plan{Effects: []api.Effect{}, now: time.Now()} }

// findScheduler takes a host's directory or a scheduler's own. It gives fs.ErrNotExist if there is none.
func (p *Plan) findScheduler(dir string) error {
	p.Dir = join.Host(dir).Dir(identity.Scheduler)
	creds, err := identity.Load(identity.Dir(p.Dir), identity.Scheduler)
	if errors.Is(err, fs.ErrNotExist) {
		if creds, err = identity.Load(identity.Dir(dir), identity.Scheduler); err == nil {
			p.Dir = dir
		}
	}
	if err != nil {
		return err
	}
	place, _, err := join.ReadPlace(p.Dir)
	p.Scheduler = creds.Name
	p.authority = creds.Fingerprint()
	p.self = &directorypb.Member{Name: creds.Name, Region: creds.Region, Address: place.GetAddress()}
	return err
}

func (p *Plan) lock() error {
	for _, kind := range []scheduler.Group{scheduler.RegionGroup, scheduler.FederationGroup} {
		lock, err := raftlog.Lock(kind.Dir(p.Dir))
		if err != nil {
			return err
		}
		p.locks = append(p.locks, lock)
	}
	return nil
}

// Close lets the scheduler start.
func (p *Plan) Close() {
	for _, lock := range p.locks {
		lock.Close()
	}
	p.locks = nil
}

func (p *Plan) nameOf(kind scheduler.Group) string {
	if kind == scheduler.FederationGroup {
		return "the federation"
	}
	return "region " + p.self.Region
}

// answering returns the names of the members that are running.
func (p *Plan) answering(kind scheduler.Group, members []*directorypb.Member) (names []string) {
	var mu sync.Mutex
	var asks sync.WaitGroup
	for _, m := range members {
		asks.Go(func() {
			if _, err := raftlog.AskIncarnation(m.Address, kind.Protocol, identity.PinnedTLS(p.authority)); err == nil {
				mu.Lock()
				defer mu.Unlock()
				names = append(names, m.Name)
			}
		})
	}
	asks.Wait()
	slices.Sort(names)
	return slices.Compact(names)
}

// newestCache returns the newest copy of the directory among the host's own and the given files, or nil if there
// is none. The host's own copies may be missing or unreadable.
func (p *Plan) newestCache(files []string) (newest *directorypb.Directory, _ error) {
	gatewayDir := join.Host(filepath.Dir(p.Dir)).Dir(identity.Gateway)
	own := []string{filepath.Join(p.Dir, "directory"), filepath.Join(gatewayDir, "directory")}
	for _, path := range slices.Concat(own, files) {
		cache, err := directory.ReadFile(path)
		if err != nil && slices.Contains(files, path) {
			return nil, fmt.Errorf("--cache: %w", err)
		}
		if err == nil && cache.Version > newest.GetVersion() {
			newest = cache
		}
	}
	return newest, nil
}

func (p *Plan) add(kind scheduler.Group, fsm raft.FSM, members []*directorypb.Member) {
	g := &Group{Name: p.nameOf(kind), Others: []string{}, kind: kind, fsm: fsm}
	for _, m := range members {
		if m.Name != p.self.Name {
			g.Others = append(g.Others, m.Name)
		}
	}
	p.Groups = append(p.Groups, g)
}

func (p *Plan) addRegion(record *state.Store, members []*directorypb.Member) {
	record.Rewind(p.now)
	p.add(scheduler.RegionGroup, record, members)
}

func (p *Plan) addFederation(f federation.Stopped, members []*directorypb.Member, later *directorypb.Directory) error {
	beginning := raftlog.NewIncarnation(p.now)
	if beginning <= max(f.Directory().Version, later.GetVersion()) {
		return errors.New("this host's clock is behind that of the last restore or recovery; set it")
	}
	effects, err := f.Rewind(p.self, beginning, later)
	p.Effects = append(p.Effects, effects.Describe(backup.Federation)...)
	p.add(scheduler.FederationGroup, f, members)
	return err
}

// Commit replaces each log atomically. After an error, the plan can be made and committed again.
func (p *Plan) Commit() (err error) {
	if err := os.MkdirAll(filepath.Dir(p.Dir), 0o755); err != nil { // as init leaves it
		return err
	}
	if err := os.MkdirAll(p.Dir, 0o700); err != nil {
		return err
	}
	for _, g := range p.Groups {
		if g.Kept, err = raftlog.Rebuild(g.kind.Dir(p.Dir), p.self, raftlog.NewIncarnation(p.now), g.fsm); err != nil {
			return err
		}
	}
	// After the logs, so that a host which is ready to start never starts empty.
	if p.setUpHost != nil {
		if err := p.setUpHost(); err != nil {
			return err
		}
	}
	if !slices.ContainsFunc(p.Groups, func(g *Group) bool { return g.kind == scheduler.FederationGroup }) {
		return nil
	}
	return join.RemoveFounding(p.Dir)
}
