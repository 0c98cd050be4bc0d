// Package gpu finds a host's NVIDIA GPUs, and gives each to one machine at a time.
//
// A GPU goes to the next machine only once the last one's processes are gone (holders.go), and the
// driver has all of its memory back (smi.go). The driver clears memory as it takes it back, and one
// that has been told not to is refused (driver.go).
package gpu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/nodepb"
)

const (
	// A node surveys its GPUs before it gives one out, and at these intervals.
	surveyInterval  = time.Minute
	problemInterval = 5 * time.Second
	// takeWait is how long a new machine waits for one that is ending.
	takeWait  = 15 * time.Second
	takeRetry = 200 * time.Millisecond
)

var errTooFew = errors.New("too few of the node's GPUs are free")

// Config describes a Set.
type Config struct {
	Selection Selection
	Runtime   machine.Runtime
	// MachinesDir has the directories of this node's machines.
	MachinesDir string
	// ImageDir is the Set's own, for the image of the driver. If it is empty, none is made, and
	// the Set serves only to Survey.
	ImageDir string
	// Root, if not empty, stands for the root under which /dev, /proc and /run are.
	Root   string
	Logger *slog.Logger
}

// A Set is the GPUs of one node. It is safe for concurrent use.
type Set struct {
	cfg     Config
	smi     smi
	holders holders

	// turn has a token during a survey, and while the GPUs that it has found idle are given out.
	turn      chan struct{}
	supported []string // the versions of the driver. turn guards it

	mu    sync.Mutex
	last  survey
	stuck map[string]bool // the directories of machines that could not be ended
}

// A survey is what was found of the selected GPUs at one time.
type survey struct {
	driver  string
	image   string
	devices []device
	// err puts all devices out of service, and problems some, by their UUIDs.
	err      error
	problems map[string]error
	// idle are those that no machine had, and that had no memory in use.
	idle []device
}

// NewSet returns a Set that has no GPUs until it has been surveyed.
func NewSet(cfg Config) *Set {
	s := &Set{cfg: cfg, smi: newSMI(), turn: make(chan struct{}, 1), stuck: map[string]bool{}}
	s.holders = holders(s.hostPath(holdersDir))
	s.last.err = errors.New("the node is still looking for them")
	return s
}

// Run surveys the GPUs until ctx ends, so that they follow what an operator does to the host.
func (s *Set) Run(ctx context.Context) {
	for surveyed := time.Now(); s.cfg.Selection.IsOn(); {
		select {
		case <-ctx.Done():
			return
		case <-time.After(problemInterval):
		}
		if s.Status().Problem != "" || time.Since(surveyed) >= surveyInterval {
			s.Survey(ctx)
			surveyed = time.Now()
		}
	}
}

// Survey brings the Status up to date, unless ctx ends first.
func (s *Set) Survey(ctx context.Context) {
	if s.cfg.Selection.IsOn() {
		_ = s.withSurvey(ctx, func(survey) error { return nil }) // Status has the problems
	}
}

func (s *Set) withSurvey(ctx context.Context, use func(survey) error) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	var found survey
	found.err = s.fill(ctx, &found)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	before := s.Status()
	s.mu.Lock()
	s.last = found
	s.mu.Unlock()
	switch now := s.Status(); {
	case now.Problem != "" && now.Problem != before.Problem:
		s.cfg.Logger.Error("GPUs are out of service", "usable", now.Usable, "cause", now.Problem)
	case now.Usable > before.Usable:
		s.cfg.Logger.Info("GPUs are in service", "usable", now.Usable, "driver", now.Driver)
	}
	if found.err != nil {
		return found.err
	}
	return use(found)
}

func (s *Set) fill(ctx context.Context, found *survey) error {
	s.mu.Lock()
	known := s.last.devices
	s.mu.Unlock()
	found.devices = known // in case nvidia-smi fails
	// The memory that nvidia-smi shows may be that of a machine which ends while it runs.
	wasHeld := map[string]bool{}
	for _, d := range known {
		wasHeld[d.UUID] = s.holders.of(d.UUID) != ""
	}
	listed, err := s.smi.list(ctx)
	if err != nil {
		return err
	}
	found.driver = listed.Driver
	if found.devices, err = s.cfg.Selection.pick(listed.Devices); err != nil {
		return err
	}
	if err := s.checkDriver(ctx, listed.Driver); err != nil {
		return err
	}
	found.problems = map[string]error{}
	for _, d := range found.devices {
		problem := s.checkDevice(d)
		if problem == nil && !wasHeld[d.UUID] && s.holders.of(d.UUID) == "" {
			if problem = d.checkIdle(); problem == nil {
				found.idle = append(found.idle, d)
			}
		}
		found.problems[d.UUID] = problem
	}
	files, err := findDriverFiles(ctx, listed.Driver)
	if err == nil && s.cfg.ImageDir != "" {
		found.image, err = files.pack(ctx, s.cfg.ImageDir)
	}
	return err
}

// Status returns nil if GPUs are off. Free includes those that this node's own machines have, since
// the table of sandboxes knows which of those are ending.
func (s *Set) Status() *nodepb.GPUs {
	if !s.cfg.Selection.IsOn() {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	status := &nodepb.GPUs{Driver: s.last.driver, Total: uint32(len(s.last.devices))}
	problem := s.last.err
	for _, d := range s.last.devices {
		if !slices.Contains(status.Models, d.Model) {
			status.Models = append(status.Models, d.Model)
		}
		holder := s.holders.of(d.UUID)
		own := s.last.problems[d.UUID]
		if s.stuck[holder] {
			own = errors.New("its last sandbox could not be ended; restart the node's agent, or else its host")
		}
		switch {
		case own != nil:
			problem = cmp.Or(problem, fmt.Errorf("%s: %w", d.UUID, own))
		case s.last.err != nil:
		case holder == "" || filepath.Dir(holder) == s.cfg.MachinesDir:
			status.Usable++
			status.Free++
		default: // another node on this host has given it out
			status.Usable++
		}
	}
	if problem != nil {
		status.Problem = strings.ToValidUTF8(fmt.Sprintf("%.400s", problem), "")
	}
	return status
}

// Take gives GPUs to the machine that has a directory in MachinesDir. They are the machine's until
// that directory is removed, even after an error.
func (s *Set) Take(ctx context.Context, count int, machineDir string) (gpus *machine.GPUs, _ error) {
	if !s.cfg.Selection.IsOn() {
		return nil, errors.New("the node has not been given --gpus")
	}
	take := func(found survey) error {
		taken, err := s.holders.take(found.idle, count, machineDir)
		gpus = &machine.GPUs{DriverVersion: found.driver, DriverImage: found.image}
		for _, d := range taken {
			gpus.Minors = append(gpus.Minors, d.Minor)
		}
		return err
	}
	for deadline := time.Now().Add(takeWait); ; {
		err := s.withSurvey(ctx, take)
		if !errors.Is(err, errTooFew) {
			return gpus, err
		}
		// A problem may be only that the driver has yet to take the last machine's memory back.
		status := s.Status()
		mayPass := int(status.Free+status.Total-status.Usable) >= count
		if !mayPass || time.Now().After(deadline) {
			return nil, fmt.Errorf("%w: %s", err, cmp.Or(status.Problem, "other sandboxes have them"))
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(takeRetry):
		}
	}
}

// NoteStuck puts the GPUs of a machine that could not be torn down out of service.
func (s *Set) NoteStuck(machineDir string) {
	if s.cfg.Selection.IsOn() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.stuck[machineDir] = true
	}
}
