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

// Recovery says which groups a surviving scheduler is to continue alone.
type Recovery struct {
	// Dir is the scheduler's own, or its host's.
	Dir string
	// Region and Federation choose groups. With neither, each group that has lost its majority is recovered.
	Region, Federation bool
	// Force recovers the groups that are named even if a majority answers.
	Force bool
	// Caches are more copies of the directory, as in Restore.
	Caches []string
}

// Plan reads the scheduler's logs, and asks who else is left.
func (r Recovery) Plan() (*Plan, error) {
	if r.Force && !r.Region && !r.Federation {
		return nil, errors.New("--force needs --region or --federation")
	}
	p := newPlan()
	err := p.findScheduler(r.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is not the directory of a scheduler, or of a host that has one", r.Dir)
	}
	if err != nil {
		return nil, err
	}
	if err := r.addGroups(p); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// A refusal says why a group is not to be recovered on this scheduler.
type refusal string

func (r refusal) Error() string { return string(r) }

// addGroups locks the scheduler's logs, and adds each group that is to be recovered.
func (r Recovery) addGroups(p *Plan) error {
	if err := p.lock(); err != nil {
		return err
	}
	cache, err := p.newestCache(r.Caches)
	if err != nil {
		return err
	}
	groups := []struct {
		named bool
		add   func(*Plan, *directorypb.Directory) error
	}{{r.Region, r.addRegion}, {r.Federation, r.addFederation}}
	noneNamed := !r.Region && !r.Federation

	var refusals []string
	for _, group := range groups {
		if !group.named && !noneNamed {
			continue
		}
		err := group.add(p, cache)
		// A refusal is an error only for a group that the operator has named.
		if reason, ok := errors.AsType[refusal](err); ok && noneNamed {
			refusals = append(refusals, string(reason))
		} else if err != nil {
			return err
		}
	}
	if len(p.Groups) == 0 {
		return fmt.Errorf("there is nothing to recover: %s", strings.Join(refusals, "; "))
	}
	return nil
}

func (r Recovery) addRegion(p *Plan, cache *directorypb.Directory) error {
	record := state.New()
	members, err := r.examine(p, scheduler.RegionGroup, record, cache)
	if err != nil {
		return err
	}
	p.addRegion(record, members)
	return nil
}

func (r Recovery) addFederation(p *Plan, cache *directorypb.Directory) error {
	f := federation.NewStopped()
	members, err := r.examine(p, scheduler.FederationGroup, f, cache)
	if err != nil {
		return err
	}
	return p.addFederation(f, members, cache)
}

// examine fills fsm from a group's log, and returns the group's members or a refusal.
func (r Recovery) examine(
	p *Plan, kind scheduler.Group, fsm raft.FSM, cache *directorypb.Directory,
) (members []*directorypb.Member, _ error) {
	peers, err := raftlog.Replay(kind.Dir(p.Dir), fsm)
	if err != nil && !errors.Is(err, raftlog.ErrNoLog) {
		return nil, fmt.Errorf("reading %s: %w; recover another scheduler, or restore a backup", kind.Dir(p.Dir), err)
	}
	var otherVoters []*directorypb.Member
	for _, peer := range peers {
		m := &directorypb.Member{Name: peer.Name, Address: cmp.Or(cache.Scheduler(peer.Name).GetAddress(), peer.Address)}
		members = append(members, m)
		if m.Name == p.self.Name {
			p.self.Address = cmp.Or(p.self.Address, m.Address)
		} else if peer.Voting {
			otherVoters = append(otherVoters, m)
		}
	}
	if directorypb.Find(members, p.self.Name) == nil {
		return nil, refusal(fmt.Sprintf("%s has no log of %s's that is kept up", p.self.Name, p.nameOf(kind)))
	}
	voters := len(otherVoters) + 1
	left := len(p.answering(kind, otherVoters)) + 1
	if left > voters/2 && !r.Force {
		return nil, refusal(fmt.Sprintf("%s has %d of its %d voters once this one is started, which is a majority",
			p.nameOf(kind), left, voters))
	}
	return members, nil
}
