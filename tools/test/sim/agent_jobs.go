package sim

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
)

const (
	// jobKept is how long a repeat gets a finished job's result.
	jobKept = time.Minute
	// transferSilence is how long another region's node may send nothing.
	transferSilence = 10 * time.Second
)

var errNotStored = errors.New("the store has no such snapshot")

type job struct {
	done  chan struct{} // closed once reply is set
	reply *nodepb.Reply
	// asked is when a scheduler last did, or zero once that has the result.
	asked time.Time
}

// startJob starts one, or finds it from an earlier delivery. The caller holds the lock.
func (a *agent) startJob(req *nodepb.Job) (finish func() *nodepb.Reply) {
	j := a.jobs[req.Id]
	if j == nil && a.turnsAway(req.GetUpload().GetId()) && !a.shuttingDown {
		return turnedAway
	}
	if j == nil {
		j = &job{done: make(chan struct{})}
		a.jobs[req.Id] = j
		go a.runJob(j, req)
	}
	j.asked = time.Now()
	return func() *nodepb.Reply {
		select {
		case <-j.done:
		case <-time.After(nodepb.PlaceWait):
			return starting()
		}
		return a.locked(func() *nodepb.Reply {
			j.asked = time.Time{}
			return proto.CloneOf(j.reply)
		})
	}
}

func (a *agent) runJob(j *job, req *nodepb.Job) {
	j.reply = a.do(req)
	close(j.done)
	if sleep(a.life.ctx, jobKept) && a.lock() {
		defer a.unlock()
		delete(a.jobs, req.Id)
	}
}

func (a *agent) do(req *nodepb.Job) *nodepb.Reply {
	reply, err := done(), error(nil)
	switch kind := req.Kind.(type) {
	case *nodepb.Job_Capture:
		return a.capture(req.Id, kind.Capture)
	case *nodepb.Job_Upload:
		err = a.uploadFork(kind.Upload.Id)
	case *nodepb.Job_Unpack:
		_, err = a.fetch(kind.Unpack.Ref.Id)
	case *nodepb.Job_Receive:
		reply.Saved = a.node.describe(req.Id)
		err = a.receive(req.Id, kind.Receive.Source)
	default:
		err = a.useStore(func(s *store) error { return a.node.keepStore(s, req, reply) })
	}
	if err != nil {
		return failed(err)
	}
	return reply
}

// keepStore does the jobs that concern only the store.
func (n *node) keepStore(s *store, req *nodepb.Job, reply *nodepb.Reply) error {
	switch kind := req.Kind.(type) {
	case *nodepb.Job_Join:
		return n.join(s, kind.Join)
	case *nodepb.Job_ListAfter:
		reply.Stored = s.list()
	case *nodepb.Job_Collect:
		for _, ref := range kind.Collect.Discard {
			delete(s.images, ref.Id)
			n.region.world.history.count("snapshots collected")
		}
	case *nodepb.Job_WriteLabels:
		s.writeLabels(kind.WriteLabels.Labels)
	case *nodepb.Job_ListLabels:
		reply.Stored = s.listLabels()
	case *nodepb.Job_ReadLabel:
		reply.Label = s.labels[kind.ReadLabel.Id].GetData()
	default:
		return errors.New("the model does not know the job")
	}
	return nil
}

func (n *node) join(s *store, join *nodepb.Join) error {
	if s.id == "" || join.StoreId == "" {
		s.id = join.NewId
	} else if s.id != join.StoreId {
		return errors.New("the store is another region's")
	}
	n.storeID = s.id
	return nil
}

// useStore calls fn with the lock. After an error, it may have done so.
func (a *agent) useStore(fn func(*store) error) error {
	s := a.node.region.store
	if err := a.world.net.carry(a.life.ctx, a.life.process, s.process); err != nil {
		return fmt.Errorf("reaching the store: %w", err)
	}
	if !a.lock() {
		return errAgentEnded
	}
	err := fn(s)
	a.unlock()
	if err := a.world.net.carry(a.life.ctx, s.process, a.life.process); err != nil {
		return fmt.Errorf("reaching the store: %w", err)
	}
	return err
}

// fetch returns a fork's capture, or else what the store has.
func (a *agent) fetch(id string) (image, error) {
	if !a.lock() {
		return image{}, errAgentEnded
	}
	found, ok := a.forks[id]
	a.unlock()
	if ok {
		return found, nil
	}
	err := a.useStore(func(s *store) error {
		if found, ok = s.images[id]; !ok {
			return errNotStored
		}
		return nil
	})
	return found, err
}

func (a *agent) upload(id string, saved image) error {
	a.work()
	return a.useStore(func(s *store) error {
		s.images[id] = saved
		a.world.checkRegion("", saved, a.node.region)
		return nil
	})
}

func (a *agent) uploadFork(id string) error {
	saved, err := a.fetch(id)
	if err != nil {
		return err
	}
	return a.upload(id, saved)
}

// receive copies what a node of another region has on offer.
func (a *agent) receive(id string, source *nodepb.Source) error {
	ctx, cancel := context.WithTimeout(a.life.ctx, transferSilence)
	defer cancel()
	from := a.world.region(source.Region).node(source.Node)
	if err := a.world.net.carry(ctx, a.life.process, from.process); err != nil {
		return err
	}
	peer := from.currentAgent()
	if peer == nil || !peer.lock() {
		return errRefused
	}
	offer := peer.offers[source.Ticket]
	peer.unlock()
	if offer.GetRegion() != a.node.Region {
		return errors.New("no such snapshot is on offer")
	}
	saved, err := peer.fetch(offer.Ref.Id)
	if err != nil {
		return err
	}
	if err := a.world.net.carry(ctx, from.process, a.life.process); err != nil {
		return err
	}
	return a.upload(id, saved)
}

func (n *node) describe(id string) *nodepb.Saved {
	spec := &directorypb.MachineSpec{Cpus: 1, MemoryMb: 128, DiskMb: 128}
	return &nodepb.Saved{Id: id, Node: n.Name, Spec: spec, MemoryMb: 1, AddedBytes: 1, OwnBytes: 1}
}
