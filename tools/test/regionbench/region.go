package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/directory"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/ports"
	"skerry.dev/skerry/region/regionclient"
)

const (
	regionName = "sim"
	tenant     = "bench"
)

var quiet = slog.New(slog.DiscardHandler)

// A region is the schedulers' processes, and a gateway's connection to them.
type region struct {
	*regionclient.Region
	dir       string
	authority *identity.Authority
	directory *directory.Cache
	voters    []*voter
	nodes     []*node
	// subnet is the part of loopback that this run has.
	subnet, hosts int

	// ctx ends at close, which then waits for the tasks.
	ctx   context.Context
	stop  context.CancelFunc
	tasks sync.WaitGroup
}

type voter struct {
	name    string
	address ports.Address
	cmd     *exec.Cmd
}

// startRegion adds syncDelay to each of the schedulers' fsyncs.
func startRegion(ctx context.Context, skerry string, syncDelay time.Duration) (_ *region, err error) {
	r := &region{subnet: 1 + rand.N(250)}
	r.ctx, r.stop = context.WithCancel(context.Background())
	defer func() {
		if err != nil {
			err = errors.Join(err, r.close())
		}
	}()
	r.dir, err = os.MkdirTemp("", "skerry-regionbench-")
	if err != nil {
		return nil, err
	}
	if r.authority, err = identity.OpenAuthority(filepath.Join(r.dir, "authority")); err != nil {
		return nil, err
	}
	var members []*directorypb.Member
	var listed []string
	for _, name := range []string{"s1", "s2", "s3"} {
		v := &voter{name: name, address: r.newAddress()}
		r.voters = append(r.voters, v)
		members = append(members, &directorypb.Member{Name: name, Address: v.address.String()})
		listed = append(listed, name+"="+v.address.String())
	}
	for _, v := range r.voters {
		if err := r.startVoter(v, skerry, strings.Join(listed, ","), syncDelay); err != nil {
			return nil, err
		}
	}
	return r, r.connect(ctx, members)
}

func (r *region) newAddress() ports.Address {
	r.hosts++
	return ports.Address{Host: fmt.Sprintf("127.%d.%d.%d", r.subnet, r.hosts/250, 1+r.hosts%250), Port: 7400}
}

func (r *region) startVoter(v *voter, skerry, peers string, syncDelay time.Duration) error {
	dir := filepath.Join(r.dir, v.name)
	id := identity.ID{Role: identity.Scheduler, Region: regionName, Name: v.name}
	if err := r.authority.Issue(id, identity.Dir(dir)); err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	args := []string{skerry, "scheduler", "--dir", dir, "--schedulers", peers, "--federation", peers, "--position", "0,0"}
	if syncDelay > 0 { // -D keeps the scheduler our own child
		inject := fmt.Sprintf("--inject=fsync,fdatasync:delay_exit=%d", syncDelay.Microseconds())
		strace := []string{"strace", "-D", "-f", "--seccomp-bpf", "--trace=fsync,fdatasync", inject, "--output=" + os.DevNull}
		args = append(strace, args...)
	}
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stderr = log
	cmd.Env = append(os.Environ(), "SKERRY_CONFIG="+os.DevNull)
	if err := cmd.Start(); err != nil {
		return err
	}
	v.cmd = cmd
	return nil
}

func (r *region) connect(ctx context.Context, voters []*directorypb.Member) error {
	creds, err := r.authority.Credentials(identity.ID{Role: identity.Gateway, Name: "g"}, filepath.Join(r.dir, "g"))
	if err != nil {
		return err
	}
	r.directory, err = directory.Open(filepath.Join(r.dir, "directory"), voters, creds, creds.Connect, quiet)
	if err != nil {
		return err
	}
	set := regionclient.NewSet(r.directory.Current, creds.Connect, quiet)
	r.tasks.Go(func() { r.directory.Run(r.ctx) })
	r.tasks.Go(func() { set.Run(r.ctx) })
	if _, err := await(ctx, "the region has a leader", func() bool {
		r.Region = set.Get(regionName)
		return r.Region != nil && r.Leader() != ""
	}); err != nil {
		return err
	}
	put := &directorypb.Change_PutTenant{PutTenant: &directorypb.Tenant{Id: tenant}}
	return r.directory.Apply(ctx, &directorypb.Change{Kind: put})
}

// leader returns nil during an election.
func (r *region) leader() *voter {
	name := r.Leader()
	if i := slices.IndexFunc(r.voters, func(v *voter) bool { return v.name == name }); i >= 0 {
		return r.voters[i]
	}
	return nil
}

// readyNodes returns how many the leader would place on.
func (r *region) readyNodes(ctx context.Context) int {
	req := &schedulerpb.StatusRequest{}
	status, _ := regionclient.Call(ctx, r.Region, regionclient.LongTimeouts, req, schedulerpb.SchedulerClient.Status)
	return int(status.GetReadyNodes())
}

func (v *voter) kill() {
	if v.cmd != nil {
		_ = v.cmd.Process.Signal(syscall.SIGKILL) // it may have ended
		_ = v.cmd.Wait()
		v.cmd = nil
	}
}

func (r *region) close() error {
	r.stop()
	for _, v := range r.voters {
		v.kill()
	}
	r.tasks.Wait()
	for _, n := range r.nodes {
		if n != nil {
			n.commands.Close()
		}
	}
	return os.RemoveAll(r.dir)
}
