// Package dev runs a whole deployment on one host: a gateway and several
// regions, each region in a network namespace and each role a real process.
package dev

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/google/renameio/v2"
	"gopkg.in/natefinch/lumberjack.v2"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/tools/server/launch"
)

// Files in a world's directory, beside a folder for each process.
const (
	worldFile     = "world.json"
	processesFile = "processes.json"
	authorityDir  = "authority"
	logsDir       = "logs"
)

const (
	worldFormat  = 1
	purgeTimeout = time.Minute
)

// Config describes a world.
type Config struct {
	Size
	Dir    string
	Listen string
	// Pool, if not nil, becomes the pool size of the stock templates.
	Pool           *uint32
	GeoIP          string
	TrustedProxies []netip.Prefix
	// These are added to the roles' flags.
	GatewayArgs, SchedulerArgs, NodeArgs []string
	// MetricsListen, if not empty, is where every process's metrics are served.
	MetricsListen string
	// Traces, if not nil, is where every process's spans go.
	Traces *url.URL
	// Out is told of progress.
	Out io.Writer

	loopback netip.Addr // as in worldRecord
}

// A Process is one entry of processes.json.
type Process struct {
	Name   string        `json:"name"`
	Role   identity.Role `json:"role"`
	Region string        `json:"region"`
	PID    int           `json:"pid"`
}

// Processes lists those of the world that runs in dir.
func Processes(dir string) (processes []Process, _ error) {
	data, err := os.ReadFile(filepath.Join(dir, processesFile))
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(data, &processes)
	return processes, err
}

// A world is the running deployment.

type world struct {
	cfg        Config
	program    string
	deployment launch.Deployment
	network    network

	mu        sync.Mutex // held while processes start or stop
	processes []*process
	killed    []string    // by Kill, and not healed yet
	undo      *time.Timer // nil unless there is a fault
	socket    *os.File    // the gateway's, while that is being restarted
}

// Run runs a world until ctx ends, and then removes all of it but its directory.
func Run(ctx context.Context, cfg Config) (err error) {
	if err := cfg.check(); err != nil {
		return err
	}
	if cfg.Dir, err = filepath.Abs(cfg.Dir); err != nil {
		return err
	}
	lock, err := stored.Lock(cfg.Dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := launch.RemoveEnv(cfg.Dir); err != nil {
		return err
	}
	if cfg.loopback, err = record(cfg); err != nil {
		return err
	}
	network, err := newNetwork(cfg)
	if err != nil {
		return err
	}
	defer network.close()
	w, err := newWorld(cfg, network)
	if err != nil {
		return err
	}
	unwatch, err := w.watch(cfg.MetricsListen, cfg.Traces)
	if err != nil {
		return err
	}
	defer unwatch() // after the processes have sent their last spans
	defer func() { err = errors.Join(err, w.remove()) }()

	began := time.Now()
	logs := filepath.Join(cfg.Dir, logsDir)
	fmt.Fprintf(cfg.Out, "Starting %d processes; their logs are in %s\n", len(w.processes), logs)
	if err := w.start(w.processes); err != nil {
		return err
	}
	stopControl, err := w.serveControl()
	if err != nil {
		return err
	}
	defer stopControl()
	err = w.awaitReady(ctx)
	if ctx.Err() != nil {
		return nil // being stopped while starting is no failure
	}
	if err != nil {
		return err
	}
	fmt.Fprintf(cfg.Out, "Ready after %.0f s at %s. To point an SDK at it:\n  . %s\n",
		time.Since(began).Seconds(), w.deployment.URL(), launch.EnvFile(cfg.Dir))
	<-ctx.Done()
	return nil
}

// A worldRecord is the content of world.json.
type worldRecord struct {
	Format uint32 `json:"format"`
	Size
	// Loopback is the first address of a world that has no namespaces.
	Loopback netip.Addr `json:"loopback,omitzero"`
}

// record records the world's size and addresses, after checking the size against any earlier
// record: Raft's voters are fixed when a group is founded.
func record(cfg Config) (loopback netip.Addr, _ error) {
	path := filepath.Join(cfg.Dir, worldFile)
	saved, err := readRecord(path)
	switch {
	case errors.Is(err, os.ErrNotExist): // the world is new
		if !mayLeave() {
			saved.Loopback = newLoopback()
		}
	case err != nil:
		return loopback, fmt.Errorf("reading %s: %w", path, err)
	case saved.Regions != cfg.Regions || saved.Schedulers != cfg.Schedulers || saved.Nodes > cfg.Nodes:
		return loopback, fmt.Errorf("%s holds a world of --regions %d --schedulers %d --nodes %d, "+
			"which can only gain nodes; use those, or another --dir", cfg.Dir, saved.Regions, saved.Schedulers, saved.Nodes)
	}
	return saved.Loopback, writeJSON(path, worldRecord{Format: worldFormat, Size: cfg.Size, Loopback: saved.Loopback})
}

func readRecord(path string) (saved worldRecord, _ error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return saved, err
	}
	if err := json.Unmarshal(data, &saved); err != nil {
		return saved, err
	}
	return saved, stored.CheckFormat(saved.Format, worldFormat)
}

func writeJSON(path string, v any) error {
	data, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return err
	}
	return renameio.WriteFile(path, append(data, '\n'), 0o600)
}

func newWorld(cfg Config, network network) (_ *world, err error) {
	deployment := launch.Deployment{Dir: cfg.Dir, Regions: cfg.Regions, Nodes: cfg.Nodes, Pool: cfg.Pool}
	w := &world{cfg: cfg, network: network, deployment: deployment}
	if w.program, err = os.Executable(); err != nil {
		return nil, err
	}
	authority, err := identity.OpenAuthority(filepath.Join(cfg.Dir, authorityDir))
	if err != nil {
		return nil, err
	}
	if w.deployment.AdminKey, err = authority.AdminKey(); err != nil {
		return nil, err
	}
	for _, m := range plan(cfg) {
		if err := authority.Issue(m.ID, identity.Dir(m.dir(cfg.Dir))); err != nil {
			return nil, err
		}
		logFile := filepath.Join(cfg.Dir, logsDir, m.Name+".log")
		log := &lumberjack.Logger{Filename: logFile, MaxSize: maxLogMB, MaxBackups: 1}
		w.processes = append(w.processes, &process{member: m, ns: network[m.Region], log: log})
	}
	return w, nil
}

// start starts processes that are not running, and lists them in processes.json.
func (w *world) start(processes []*process) (err error) {
	for _, p := range processes {
		if p.Role == identity.Gateway {
			err = w.startGateway(p)
		} else {
			err = p.start(w.program)
		}
		if err != nil {
			break
		}
	}
	var list []Process
	for _, p := range w.processes {
		if p.cmd != nil {
			list = append(list, Process{Name: p.Name, Role: p.Role, Region: p.Region, PID: p.cmd.Process.Pid})
		}
	}
	return errors.Join(err, writeJSON(filepath.Join(w.cfg.Dir, processesFile), list))
}

// startGateway hands the gateway a socket in our own namespace. Our copy is closed when
// the gateway ends, so that a dead gateway refuses connections.
func (w *world) startGateway(p *process) (err error) {
	socket := w.socket
	w.socket = nil
	if socket == nil {
		if socket, err = w.listen(); err != nil {
			return err
		}
	}
	p.socket = socket
	return p.start(w.program)
}

func (w *world) listen() (*os.File, error) {
	address := w.cfg.Listen
	if w.deployment.Gateway != nil {
		address = w.deployment.Gateway.String() // port 0 is chosen once
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	defer listener.Close()
	if w.deployment.Gateway == nil {
		w.deployment.Gateway = listener.Addr()
	}
	return listener.(*net.TCPListener).File()
}

// awaitReady fails as soon as a process ends.
func (w *world) awaitReady(ctx context.Context) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	for _, p := range w.processes {
		go func(done <-chan struct{}) {
			select {
			case <-done:
				cancel(p.failure())
			case <-ctx.Done():
			}
		}(p.done)
	}
	return w.deployment.Finish(ctx)
}

func stopAll(processes []*process) {
	var wg sync.WaitGroup
	for _, p := range processes {
		wg.Go(p.stop)
	}
	wg.Wait()
}

// remove ends every process and sandbox.
func (w *world) remove() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	errs := []error{launch.RemoveEnv(w.cfg.Dir)}
	w.forgetFaults()
	// The gateway goes first, since it drains through the others.
	stopAll(w.processes[:1])
	stopAll(w.processes[1:])
	ctx, cancel := context.WithTimeout(context.Background(), purgeTimeout)
	defer cancel()
	for _, p := range w.processes {
		p.log.Close()
		if p.Role == identity.Node {
			errs = append(errs, instance.Purge(ctx, p.dir(w.cfg.Dir)))
		}
	}
	w.processes = nil
	return errors.Join(append(errs, os.RemoveAll(filepath.Join(w.cfg.Dir, processesFile)))...)
}

// named finds processes by their names. The caller holds mu.
func (w *world) named(names []string) (chosen []*process, _ error) {
	for _, name := range names {
		i := slices.IndexFunc(w.processes, func(p *process) bool { return p.Name == name })
		if i < 0 {
			return nil, fmt.Errorf("no process is named %.80q; %s lists them", name, filepath.Join(w.cfg.Dir, processesFile))
		}
		if !slices.Contains(chosen, w.processes[i]) {
			chosen = append(chosen, w.processes[i])
		}
	}
	return chosen, nil
}

// restart stops the named processes if they run, and returns once they listen again.
func (w *world) restart(ctx context.Context, names []string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	chosen, err := w.named(names)
	if err != nil {
		return err
	}
	for _, p := range chosen {
		if p.Role == identity.Gateway {
			// Keeping the socket open makes clients wait for the new gateway, as systemd's socket unit does.
			w.socket = p.copySocket()
		}
	}
	stopAll(chosen)
	if err := w.start(chosen); err != nil {
		return err
	}
	for _, p := range chosen {
		probe := p.dial
		if p.Role == identity.Gateway {
			probe = w.deployment.Ping
		}
		if err := p.await(ctx, probe); err != nil {
			return err
		}
	}
	return nil
}
