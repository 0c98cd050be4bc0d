package rebuild

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/hashicorp/raft"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/consensus/federation"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/scheduler"
	"skerry.dev/skerry/scheduler/state"
)

// Recovery says which groups a surviving scheduler is to carry on alone.
type Recovery struct {
	// Dir is the scheduler's own, or its host's.
	Dir string
	// With neither of these, it is each group that has lost its majority.
	Region, Federation bool
	// Force recovers the groups that are named even if a majority answers.
	Force bool
	// Caches are more copies of the directory, as in Restore.
	Caches []string
}

// Plan reads the scheduler's logs, and asks who else is left.
func (r Recovery) Plan() (_ *Plan, err error) {
	p := newPlan()
	if r.Force && !r.Region && !r.Federation {
		return nil, errors.New("--force needs --region or --federation")
	}
	if err := p.findScheduler(r.Dir); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is not the directory of a scheduler, or of a host that has one", r.Dir)
	} else if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			p.Close()
		}
	}()
	if err := p.lock(); err != nil {
		return nil, err
	}
	cache, err := p.newestCache(r.Caches)
	if err != nil {
		return nil, err
	}

	var reasons []string
	// needed returns the group's members if it is to be recovered.
	needed := func(kind scheduler.Group, named bool, fsm raft.FSM) ([]*directorypb.Member, error) {
		if !named && (r.Region || r.Federation) {
			return nil, nil
		}
		members, reason, err := r.examine(p, kind, fsm, cache)
		if reason == "" || err != nil {
			return members, err
		}
		reasons = append(reasons, reason)
		if named {
			return nil, errors.New(reason)
		}
		return nil, nil
	}
	record, f := state.New(), federation.NewStopped()
	if members, err := needed(scheduler.RegionGroup, r.Region, record); err != nil {
		return nil, err
	} else if members != nil {
		p.addRegion(record, members)
	}
	if members, err := needed(scheduler.FederationGroup, r.Federation, f); err != nil {
		return nil, err
	} else if members != nil {
		if err := p.addFederation(f, members, cache); err != nil {
			return nil, err
		}
	}
	if len(p.Groups) == 0 {
		return nil, fmt.Errorf("there is nothing to recover: %s", strings.Join(reasons, "; "))
	}
	return p, nil
}

// examine fills fsm from a group's log, and gives a reason if the group is not to be recovered here.
func (r Recovery) examine(p *Plan, kind scheduler.Group, fsm raft.FSM, cache *directorypb.Directory) (members []*directorypb.Member, reason string, _ error) {
	peers, err := raftlog.Replay(kind.Dir(p.Dir), fsm)
	if err != nil && !errors.Is(err, raftlog.ErrNoLog) {
		return nil, "", fmt.Errorf("reading %s: %w; recover another scheduler, or restore a backup", kind.Dir(p.Dir), err)
	}
	var others []*directorypb.Member // that vote
	for _, peer := range peers {
		m := &directorypb.Member{Name: peer.Name, Address: cmp.Or(cache.Scheduler(peer.Name).GetAddress(), peer.Address)}
		members = append(members, m)
		if m.Name == p.self.Name {
			p.self.Address = cmp.Or(p.self.Address, m.Address)
		} else if peer.Voting {
			others = append(others, m)
		}
	}
	if directorypb.Find(members, p.self.Name) == nil {
		return nil, fmt.Sprintf("%s has no log of %s's that is kept up", p.self.Name, p.nameOf(kind)), nil
	}
	if left := len(p.answering(kind, others)) + 1; left > (len(others)+1)/2 && !r.Force {
		return nil, fmt.Sprintf("%s has %d of its %d voters once this one is started, which is a majority", p.nameOf(kind), left, len(others)+1), nil
	}
	return members, "", nil
}
