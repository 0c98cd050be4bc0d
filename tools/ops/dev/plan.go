package dev

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/region/membership/identity"
)

type place struct {
	name     string
	position geo.Point
}

// places are taken in this order. The gateway stands at the first.
var places = []place{
	{"sjc", geo.Point{Lat: 37.36, Lon: -121.93}},
	{"fra", geo.Point{Lat: 50.04, Lon: 8.56}},
	{"sin", geo.Point{Lat: 1.36, Lon: 103.99}},
	{"iad", geo.Point{Lat: 38.95, Lon: -77.46}},
	{"gru", geo.Point{Lat: -23.43, Lon: -46.47}},
	{"syd", geo.Point{Lat: -33.95, Lon: 151.18}},
	{"jnb", geo.Point{Lat: -26.14, Lon: 28.25}},
}

const (
	maxSchedulers = 7
	maxNodes      = 16

	gatewayName = "gateway"
	// gatewayListener is the descriptor on which the gateway inherits its socket.
	gatewayListener = "fd:3"
)

// Size is how many of each thing a world has.
type Size struct {
	Regions    int `json:"regions"`
	Schedulers int `json:"schedulers"` // in each region
	Nodes      int `json:"nodes"`      // in each region
}

func (s Size) check() error {
	within := func(flag string, n, most int) error {
		if n < 1 || n > most {
			return fmt.Errorf("--%s must be from 1 to %d, not %d", flag, most, n)
		}
		return nil
	}
	return errors.Join(
		within("regions", s.Regions, len(places)),
		within("schedulers", s.Schedulers, maxSchedulers),
		within("nodes", s.Nodes, maxNodes),
	)
}

// A member is one process of the plan.
type member struct {
	identity.ID
	address string   // inside the world; empty for the gateway
	args    []string // of the skerry command
}

// plan lists a world's processes.
func plan(cfg Config) []member {
	regions := places[:cfg.Regions]
	schedulers := make([][]member, len(regions))
	addr := func(i int) netip.Addr { return regionAddrBeside(cmp.Or(cfg.loopback, gatewayAddr), i) }
	for i, region := range regions {
		schedulers[i] = members(identity.Scheduler, region.name, addr(i), 7000, cfg.Schedulers)
	}
	federation := "--federation=" + list(federationVoters(schedulers))

	gateway := member{ID: identity.ID{Role: identity.Gateway, Name: gatewayName}}
	gateway.args = []string{
		federation,
		"--listen=" + gatewayListener,
		"--position=" + places[0].position.String(),
		"--geoip=" + cfg.GeoIP,
		"--dev-dir=" + cfg.Dir,
	}
	for _, proxy := range cfg.TrustedProxies {
		gateway.args = append(gateway.args, "--trusted-proxy="+proxy.String())
	}
	gateway.args = append(gateway.args, "--drain-timeout=2s") // well within stopTimeout
	gateway.args = append(gateway.args, cfg.GatewayArgs...)
	all := []member{gateway}
	// Our main thread never leaves the namespace that we were started in.
	outside := fmt.Sprintf("--egress-netns=/proc/%d/ns/net", os.Getpid())
	if cfg.loopback.IsValid() {
		outside = "--egress-netns="
	}
	for i, region := range regions {
		peers := "--schedulers=" + list(schedulers[i])
		for _, m := range schedulers[i] {
			m.args = append([]string{federation, peers, "--position=" + region.position.String()}, cfg.SchedulerArgs...)
			all = append(all, m)
		}
		store := "--store=" + filepath.Join(cfg.Dir, region.name+"-store")
		for _, m := range members(identity.Node, region.name, addr(i), 8000, cfg.Nodes) {
			m.args = append([]string{peers, outside, "--listen=" + m.address, store}, cfg.NodeArgs...)
			all = append(all, m)
		}
	}
	for i, m := range all {
		// --flags-only ignores the host's settings, which may belong to another deployment.
		all[i].args = slices.Concat([]string{string(m.Role), "--dir=" + m.dir(cfg.Dir)}, m.args, []string{"--flags-only"})
	}
	return all
}

func members(role identity.Role, region string, addr netip.Addr, firstPort, count int) []member {
	members := make([]member, count)
	for i := range members {
		members[i] = member{
			ID:      identity.ID{Role: role, Region: region, Name: fmt.Sprintf("%s-%s-%d", region, role, i+1)},
			address: netip.AddrPortFrom(addr, uint16(firstPort+10*i)).String(),
		}
	}
	return members
}

// federationVoters spreads the voters so that, of three or more regions, none
// has a majority.
func federationVoters(schedulers [][]member) []member {
	if len(schedulers) == 1 {
		return schedulers[0]
	}
	var voters []member
	for _, region := range schedulers {
		voters = append(voters, region[0])
	}
	// An even number of voters survives no more failures than the odd number below it.
	if len(voters)%2 == 0 && len(schedulers[0]) > 1 {
		voters = append(voters, schedulers[0][1])
	}
	return voters
}

func list(members []member) string {
	var pairs []string
	for _, m := range members {
		pairs = append(pairs, m.Name+"="+m.address)
	}
	return strings.Join(pairs, ",")
}

func (m member) dir(world string) string { return filepath.Join(world, m.Name) }
