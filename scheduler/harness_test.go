package scheduler

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/directory"
	"skerry.dev/skerry/region/membership/gossip"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/identity/identitytest"
	"skerry.dev/skerry/region/membership/ports"
	"skerry.dev/skerry/region/transport/bus"
	"skerry.dev/skerry/region/transport/relay"
	"skerry.dev/skerry/scheduler/placement"
)

var quiet = slog.New(slog.DiscardHandler)

// A region is three real schedulers on loopback. Its nodes speak real NATS and
// gossip, but only keep a list of sandboxes, so that tests can make them misbehave.
type region struct {
	*testing.T
	name    string
	issue   identitytest.Issuer
	members []*directorypb.Member
	buses   []ports.Address
	seeds   map[string]ports.Address
	clients []schedulerpb.SchedulerClient
	dirs    []string
	stops   []func()
	voters  []*directorypb.Member
	// labels is that part of its store, which its nodes share.
	labels sync.Map
}

func newRegion(t *testing.T) *region {
	t.Parallel()
	r := planRegion(t, identitytest.NewIssuer(t), "sjc", "s0", "s1", "s2")
	r.start(r.members)
	r.addTenant()
	return r
}

// newSmallRegion has one scheduler.
func newSmallRegion(t *testing.T) *region {
	t.Parallel()
	r := planRegion(t, identitytest.NewIssuer(t), "sjc", "s0")
	r.start(r.members)
	r.addTenant()
	return r
}

// planRegion gives a region's schedulers their addresses.
func planRegion(t *testing.T, issue identitytest.Issuer, name string, schedulers ...string) *region {
	r := &region{T: t, name: name, issue: issue, seeds: map[string]ports.Address{}}
	transport := r.issue(identity.Gateway, "", "g").Transport(identity.ID{Role: identity.Scheduler})
	t.Cleanup(transport.CloseIdleConnections)
	for _, name := range schedulers {
		address := identitytest.Address(t)
		r.members = append(r.members, &directorypb.Member{Name: name, Address: address.String()})
		r.buses, r.seeds[name] = append(r.buses, address.Bus()), address.Gossip()
		r.clients = append(r.clients, schedulerpb.NewSchedulerClient(relay.Client{Transport: transport},
			"https://"+address.String()))
	}
	return r
}

func (r *region) start(voters []*directorypb.Member) {
	r.voters = voters
	for i := range r.members {
		r.dirs, r.stops = append(r.dirs, r.TempDir()), append(r.stops, nil)
		r.run(i)
	}
	r.background(func(ctx context.Context) { // as a gateway does
		for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
			for _, client := range r.clients {
				_, _ = client.Status(ctx, &schedulerpb.StatusRequest{})
			}
		}
	})
}

// run starts a scheduler that is not running.
func (r *region) run(i int) {
	cfg := Config{
		Credentials: r.issue(identity.Scheduler, r.name, r.members[i].Name), Dir: r.dirs[i], Logger: quiet,
		Region: &directorypb.Region{Name: r.name, Schedulers: r.members}, Federation: r.voters,
		NodeGrace: placement.QuietAfter,
	}
	r.stops[i] = r.background(func(ctx context.Context) {
		if err := Run(ctx, cfg); err != nil {
			r.Error(err)
		}
	})
}

func (r *region) addTenant() {
	creds := r.issue(identity.Gateway, "", "g")
	cache, err := directory.Open(filepath.Join(r.TempDir(), "directory"), r.members, creds, creds.Connect, quiet)
	r.check(err)
	put := &directorypb.Change{Kind: &directorypb.Change_PutTenant{PutTenant: &directorypb.Tenant{Id: "t"}}}
	r.eventually("the tenant is added", func() bool { return cache.Apply(r.Context(), put) == nil })
}

// background runs fn until stop is called, or the test ends.
func (r *region) background(fn func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() { fn(ctx) })
	stop = func() { cancel(); wg.Wait() }
	r.Cleanup(stop)
	return stop
}

func (r *region) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *region) eventually(what string, ok func() bool) {
	r.Helper()
	for deadline := time.Now().Add(time.Minute); !ok(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("still waiting until %s", what)
		}
	}
}

// leader returns the index of a scheduler that leads and has heard from n nodes.
func (r *region) leader(nodes int) (index int) {
	r.Helper()
	r.eventually("a leader is ready", func() bool {
		index = (index + 1) % len(r.clients)
		status, _ := r.clients[index].Status(r.Context(), &schedulerpb.StatusRequest{})
		return status.GetLeading() && int(status.ReadyNodes) >= nodes
	})
	return index
}

// call repeats a call at each scheduler until the leader answers, as a gateway does.
func call[Req, Reply any](r *region, method func(schedulerpb.SchedulerClient, context.Context, *Req) (*Reply, error),
	req *Req) (reply *Reply, err error) {
	r.Helper()
	r.eventually("the leader answers", func() bool {
		reply, err = method(r.clients[r.leader(0)], r.Context(), req)
		return err == nil || connect.IsWireError(err) && connect.CodeOf(err) != connect.CodeAborted
	})
	return reply, err
}

type node struct {
	name string

	mu        sync.Mutex
	copies    map[string]uint64 // epochs
	used      map[string]bool
	configs   map[uint64]*networkpb.EgressConfig // by epoch
	placed    []uint64
	onPlace   nodepb.Outcome // unspecified means that it is carried out in silence
	catalogue uint64
	sequence  uint64
	storeID   string
	// incarnation changes when its agent restarts.
	incarnation uint64
	// silent has it neither gossip nor answer.
	silent    bool
	watermark int64
	// firstRelease says that it knows nothing of labels.
	firstRelease bool
	labels       *sync.Map
	placedAs     map[string][]byte // labels
	// shutDown has the IDs of what it has saved at a shutdown.
	shutDown []string
	toPause  []*nodepb.Copy
	// onJob answers the jobs other than a Join. It is called with mu held.
	onJob func(*nodepb.Job) *nodepb.Reply
}

func (r *region) addNode(name string, onPlace nodepb.Outcome) *node {
	n := &node{name: name, copies: map[string]uint64{}, used: map[string]bool{},
		configs: map[uint64]*networkpb.EgressConfig{}, onPlace: onPlace}
	n.labels, n.placedAs = &r.labels, map[string][]byte{}
	creds := r.issue(identity.Node, r.name, name)
	member, err := gossip.Listen(gossip.Config{Credentials: creds, Address: identitytest.Address(r), Seeds: r.seeds,
		Logger: quiet})
	r.check(err)
	r.Cleanup(func() { member.Close() })
	commands, err := bus.Connect(r.buses, creds, n.handle, quiet)
	r.check(err)
	r.Cleanup(commands.Close)
	r.background(member.Run)
	r.background(func(ctx context.Context) {
		for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			n.change(func() {
				if !n.silent {
					member.Publish(n.report())
				}
			})
		}
	})
	return n
}

func (n *node) change(fn func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	fn()
}

func (n *node) running() (copies map[string]uint64) {
	n.change(func() { copies = maps.Clone(n.copies) })
	return copies
}

func (n *node) report() *nodepb.Report {
	n.sequence++
	report := &nodepb.Report{Node: n.name, StoreId: n.storeID, Sequence: n.sequence, MemoryMb: 1000, FreeMemoryMb: 1000,
		CatalogueVersion: n.catalogue}
	report.Incarnation = n.incarnation
	report.Watermark = n.watermark
	report.HasLabels = !n.firstRelease
	report.ToPause = n.toPause
	report.Sandboxes = uint32(len(n.copies))
	if n.catalogue > 0 {
		report.Templates = map[string]*nodepb.Stock{"base": {CostMb: 1}}
	}
	for id, epoch := range n.copies {
		report.Fingerprint += nodepb.Fingerprint(id, epoch)
	}
	return report
}

func (n *node) handle(command *nodepb.Command, send func(*nodepb.Reply)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.silent {
		return
	}
	n.watermark = max(n.watermark, command.Watermark)
	reply := &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_DONE}
	switch place, stop := command.GetPlace(), command.GetStop(); {
	case place != nil:
		n.placed = append(n.placed, place.Epoch)
		if place.EgressConfig != nil {
			n.configs[place.Epoch] = place.EgressConfig
		}
		reply.Outcome = n.onPlace
		if n.onPlace != nodepb.Outcome_OUTCOME_FULL {
			n.copies[place.SandboxId], n.placedAs[place.SandboxId] = place.Epoch, command.Label
		}
	case stop != nil && stop.OnlyIfUnused && n.used[stop.SandboxId]:
		reply.Outcome = nodepb.Outcome_OUTCOME_IN_USE
	case stop != nil && n.copies[stop.SandboxId] == stop.Epoch:
		delete(n.copies, stop.SandboxId)
	case command.GetJob().GetJoin() != nil:
		n.storeID = cmp.Or(command.GetJob().GetJoin().StoreId, command.GetJob().GetJoin().NewId)
	case n.doOwnJob(command.GetJob(), reply):
	case command.GetJob().GetVolume() != nil: // it has none
	case command.GetJob() != nil && n.onJob != nil:
		reply = n.onJob(command.GetJob())
	case command.GetApplyEgress() != nil:
		n.configs[command.GetApplyEgress().Epoch] = command.GetApplyEgress().EgressConfig
	case command.GetSync() != nil:
		n.catalogue = command.GetSync().CatalogueVersion
		for id, epoch := range n.copies {
			reply.Copies = append(reply.Copies,
				&nodepb.Copy{SandboxId: id, Epoch: epoch, EgressDigest: n.configs[epoch].GetDigest()})
		}
	}
	reply.Report = n.report()
	if reply.Outcome != nodepb.Outcome_OUTCOME_UNSPECIFIED {
		send(reply)
	}
}

// doOwnJob answers the jobs about labels, and a search for a shutdown's save.
func (n *node) doOwnJob(job *nodepb.Job, reply *nodepb.Reply) bool {
	_, _, isShutdown := nodepb.ParseShutdownID(job.GetId())
	switch {
	case isShutdown && slices.Contains(n.shutDown, job.Id):
		reply.Saved = &nodepb.Saved{Id: job.Id, Node: n.name}
	case isShutdown:
		reply.Outcome = nodepb.Outcome_OUTCOME_STALE
	case job.GetDescribe() != nil:
		reply.Label = n.placedAs[job.GetDescribe().SandboxId]
	case job.GetWriteLabels() != nil:
		for _, label := range job.GetWriteLabels().Labels {
			n.labels.Store(label.Ref.Id, label)
			if len(label.Data) == 0 {
				n.labels.Delete(label.Ref.Id)
			}
		}
	case job.GetReadLabel() != nil:
		if label, ok := n.labels.Load(job.GetReadLabel().Id); ok {
			reply.Label = label.(*nodepb.WriteLabels_Label).Data
		}
	case job.GetListLabels() != nil:
		for _, label := range n.labels.Range {
			reply.Stored = append(reply.Stored, label.(*nodepb.WriteLabels_Label).Ref)
		}
	default:
		return false
	}
	return true
}
