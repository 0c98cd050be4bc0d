package sim

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net/http"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/gateway"
	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/lease"
	"skerry.dev/skerry/scheduler"
)

const (
	tenant              = api.DefaultTenant
	schedulersPerRegion = 3
	nodesPerRegion      = 2
	gateways            = 2
	// snapshotEntries is low, so that voters often start from a snapshot, or are sent one.
	snapshotEntries = 256
	// gatewayDrain is how long a gateway that stops goes on with the calls under way.
	gatewayDrain = time.Second
)

type site struct {
	name string
	geo.Point
}

var sites = []site{
	{"sjc", geo.Point{Lat: 37.36, Lon: -121.93}},
	{"fra", geo.Point{Lat: 50.04, Lon: 8.56}},
	{"sin", geo.Point{Lat: 1.36, Lon: 103.99}},
}

var quiet = slog.New(slog.DiscardHandler)

// A world is one deployment.
type world struct {
	dir        string
	keys       *Keys
	net        *network
	history    *history
	truth      truth
	ambushes   ambushes
	receiver   receiver
	federation *raftGroup
	voters     []*directorypb.Member
	regions    []*region
	gateways   []*process
	nodes      []*node
	processes  []*process
	byAddress  map[string]*process

	// model guards the nodes and the stores. Nothing waits while it is held.
	model sync.Mutex
	// harsh is set from the first fault that is more than a restart or an orderly reboot.
	harsh atomic.Bool
	// healed is set once the last fault has.
	healed atomic.Bool
}

type region struct {
	site
	world      *world
	spec       *directorypb.Region
	group      *raftGroup
	schedulers []*schedulerHost
	nodes      []*node
	store      *store
	// members are its schedulers and nodes.
	members []*process
}

type schedulerHost struct {
	*process
	server atomic.Pointer[scheduler.Server] // the latest
}

func newWorld(dir string, keys *Keys, d *dice) (*world, error) {
	w := &world{
		dir: dir, keys: keys, byAddress: map[string]*process{}, truth: truth{sandboxes: map[string]facts{}},
		net:      &network{dice: d, eased: make(chan struct{})},
		history:  &history{began: time.Now(), counts: Counts{}},
		receiver: receiver{accepted: map[string][]api.LifecycleEvent{}, owed: map[string]Counts{}},
	}
	w.federation = newRaftGroup(w, "the federation", &directorypb.Change{})
	for _, site := range sites {
		if err := w.addRegion(site); err != nil {
			return nil, err
		}
	}
	for _, site := range sites[:gateways] {
		p, creds, err := w.addMember(gatewayID(site), site)
		if err != nil {
			return nil, err
		}
		p.boot = func(l *life) { go w.runGateway(l, creds, site) }
		w.gateways = append(w.gateways, p)
	}
	return w, nil
}

// addProcess returns one that is down.
func (w *world) addProcess(id identity.ID, at site) *process {
	p := &process{ID: id, bit: 1 << len(w.processes), site: at.name, address: id.Name + ".invalid:7000", downs: 1}
	p.boot = func(*life) {}
	p.clock.reading = lease.Time(w.net.dice.between(time.Minute, 1000*time.Hour))
	p.clock.setRate(1)
	w.processes = append(w.processes, p)
	w.byAddress[p.address] = p
	return p
}

// addMember is addProcess, for one that runs the real code.
func (w *world) addMember(id identity.ID, at site) (*process, *identity.Credentials, error) {
	creds, err := w.keys.credentials(id)
	if err != nil {
		return nil, nil, err
	}
	certificate, err := x509.ParseCertificate(creds.Certificate())
	p := w.addProcess(id, at)
	p.tls = &tls.ConnectionState{PeerCertificates: []*x509.Certificate{certificate}}
	return p, creds, err
}

func (w *world) addRegion(at site) error {
	r := &region{
		site: at, world: w, group: newRaftGroup(w, at.name, &statepb.Entry{}),
		spec: &directorypb.Region{Name: at.name, Latitude: at.Lat, Longitude: at.Lon},
	}
	w.regions = append(w.regions, r)
	for i := range schedulersPerRegion {
		p, creds, err := w.addMember(schedulerID(at, i), at)
		if err != nil {
			return err
		}
		host := &schedulerHost{process: p}
		p.boot = func(l *life) { go r.runScheduler(host, l, creds) }
		r.schedulers = append(r.schedulers, host)
		r.members = append(r.members, p)
		r.spec.Schedulers = append(r.spec.Schedulers, &directorypb.Member{Name: p.Name, Address: p.address})
	}
	first := r.schedulers[0]
	w.voters = append(w.voters, &directorypb.Member{Name: first.Name, Address: first.address, Region: r.name})
	for i := range nodesPerRegion {
		id := identity.ID{Role: identity.Node, Region: r.name, Name: fmt.Sprint(r.name, "-n", i+1)}
		n := &node{process: w.addProcess(id, at), region: r, machines: map[copyID]*machine{}}
		n.boot = n.startAgent
		r.nodes = append(r.nodes, n)
		r.members = append(r.members, n.process)
		w.nodes = append(w.nodes, n)
	}
	r.store = &store{
		process: w.addProcess(identity.ID{Region: r.name, Name: r.name + "-store"}, at),
		images:  map[string]image{}, labels: map[string]*nodepb.WriteLabels_Label{},
	}
	return nil
}

func (w *world) region(name string) *region {
	return w.regions[slices.IndexFunc(w.regions, func(r *region) bool { return r.name == name })]
}

// node returns nil if the region has none of that name.
func (r *region) node(name string) *node {
	for _, n := range r.nodes {
		if n.Name == name {
			return n
		}
	}
	return nil
}

// all returns the region's processes, with its store.
func (r *region) all() set { return setOf(r.members...) | r.store.bit }

func (r *region) runScheduler(host *schedulerHost, l *life, creds *identity.Credentials) {
	w := r.world
	cfg := scheduler.Config{
		Credentials: creds, Dir: filepath.Join(w.dir, l.Name), Region: r.spec, Federation: w.voters,
		SnapshotEntries: snapshotEntries, Logger: quiet,
	}
	server, err := scheduler.New(cfg, scheduler.Deps{
		Nodes:   &bus{region: r, from: l, last: map[string]chan struct{}{}},
		Connect: w.connector(l),
		Clock:   l.clock.now,
		Raft: func(which scheduler.Group, cfg *raftlog.Config) {
			group := r.group
			if which == scheduler.FederationGroup {
				group = w.federation
			}
			transport, disk := group.join(l)
			cfg.Transport = transport
			cfg.Storage = &raftlog.Storage{Entries: disk, Votes: disk, Snapshots: disk}
		},
	})
	if err != nil {
		w.history.broke(Converges, "", "%s cannot start: %v", l.Name, err)
		return
	}
	defer server.Close()
	defer close(l.stopped)
	if !l.isOver() {
		host.server.Store(server)
		l.listen(server.Handler())
	}
	if err := server.Run(l.stopping); err != nil {
		w.history.broke(Converges, "", "%s has stopped: %v", l.Name, err)
	}
}

func (s *schedulerHost) observe(report *nodepb.Report) {
	if server := s.server.Load(); server != nil {
		server.Observe(report)
	}
}

func (w *world) runGateway(l *life, creds *identity.Credentials, at site) {
	server, err := gateway.Start(l.stopping, gateway.Config{
		Credentials: creds, Dir: filepath.Join(w.dir, l.Name), Federation: w.voters,
		PublicURL: gatewayURL, Position: at.Point, Logger: quiet,
	}, w.connector(l))
	if err != nil {
		w.history.broke(Converges, "", "%s cannot start: %v", l.Name, err)
		return
	}
	defer server.Close()
	var serving atomic.Int64
	l.listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		serving.Add(1)
		defer serving.Add(-1)
		server.ServeHTTP(w, r)
	}))
	<-l.stopping.Done()
	l.listen(nil)
	sleep(l.ctx, gatewayDrain)
	close(l.stopped)
	for time.Sleep(stopPoll); serving.Load() > 0; { // the end of its life cuts those that are left
		time.Sleep(stopPoll)
	}
}
