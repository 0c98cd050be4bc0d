package cells

import (
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"skerry.dev/skerry/node/cellapi"
	"skerry.dev/skerry/node/isolate/state"
	"skerry.dev/skerry/node/isolate/workers"
	"skerry.dev/skerry/proto/isolatepb"
	"skerry.dev/skerry/proto/isolatestatepb"
)

// importPrefix starts the keys of states that have been uploaded, and are not in use yet.
const importPrefix = "i/"

const maxCwdBytes = 4096

var (
	validContextID = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)
	errReplaced    = stateLost("a snapshot was imported in the context's place")
)

// An Import replaces all of an isolate's contexts with whole ones, none of which it trusts.
// Its errors are refusals, unless the node is at fault.
type Import struct {
	service  *Service
	sessions []*session
	wholes   []Whole
	bytes    int64
}

// BeginImport refuses to begin a second one. The caller has to close the Import.
func (s *Service) BeginImport() (*Import, error) {
	if s.importing.Swap(true) {
		return nil, cellapi.Refuse(http.StatusConflict, "this sandbox is importing another snapshot; wait for that")
	}
	return &Import{service: s}, nil
}

// MaxBytes bounds the states of all its contexts together.
func (i *Import) MaxBytes() int64 { return maxSavedBytes(i.service.cfg.MemoryBytes) }

// Close drops what has not been committed.
func (i *Import) Close() {
	dropImport(i.service.cfg.State)
	i.service.importing.Store(false)
}

// dropImport leaves a failure to the next import, or the next Open.
func dropImport(s *state.State) {
	var changes []state.Change
	for _, key := range s.Keys(importPrefix) {
		changes = append(changes, state.Delete(key))
	}
	if len(changes) > 0 {
		_ = s.Commit(changes...)
	}
}

// Add reads a context's state to the disk.
func (i *Import) Add(whole Whole, from io.Reader) error {
	added, err := i.check(whole)
	if err != nil {
		return err
	}
	i.sessions = append(i.sessions, added)
	i.wholes = append(i.wholes, whole)
	i.bytes += whole.Size
	buffer := make([]byte, min(whole.Size, maxHeldBytes))
	for at := int64(0); at < whole.Size; at += int64(len(buffer)) {
		run := state.Run{Offset: at, Data: buffer[:min(int64(len(buffer)), whole.Size-at)]}
		if _, err := io.ReadFull(from, run.Data); err != nil {
			return cellapi.Refuse(http.StatusBadRequest, "the state of context %s cannot be read: %v", whole.ID, err)
		}
		if err := i.service.cfg.State.Commit(state.Patch(importPrefix+whole.ID, whole.Size, run)); err != nil {
			return err
		}
	}
	return nil
}

func (i *Import) check(whole Whole) (*session, error) {
	s := i.service
	lang, err := s.findLanguage(whole.Language)
	if err != nil {
		return nil, err
	}
	added := &session{service: s, id: whole.ID, language: lang, cwd: path.Clean(whole.Cwd)}
	if added.id != cellapi.DefaultContextID(s.language.name) {
		added.created = time.Now().UnixNano()
	}
	isTaken := slices.ContainsFunc(i.sessions, func(other *session) bool { return other.id == added.id }) ||
		strings.HasPrefix(added.id, cellapi.DefaultContextID("")) && !added.isDefault()
	refuse := func(format string, args ...any) (*session, error) {
		return nil, cellapi.Refuse(http.StatusBadRequest, "context %.100q "+format, append([]any{whole.ID}, args...)...)
	}
	switch {
	case isTaken || !validContextID.MatchString(added.id):
		return refuse("has an ID that is taken, or is not up to 64 letters, digits, hyphens and underscores")
	case !path.IsAbs(added.cwd) || len(added.cwd) > maxCwdBytes || !utf8.ValidString(added.cwd):
		return refuse("has a cwd that is not an absolute path")
	case whole.Count < 0 || whole.Count > math.MaxInt32/2 || whole.Size < 0:
		return refuse("has a count or a size that cannot be")
	case !added.isDefault() && countAdded(i.sessions) >= cellapi.MaxContexts:
		return refuse("is over the limit of %d, besides the default ones", cellapi.MaxContexts)
	case whole.Size > isolatepb.MaxStateBytes(s.cfg.MemoryBytes) || i.bytes+whole.Size > maxSavedBytes(s.cfg.MemoryBytes):
		return nil, cellapi.Refuse(http.StatusRequestEntityTooLarge,
			"context %s does not fit in %d MiB of memory; create a sandbox with more", added.id, s.cfg.MemoryBytes>>20)
	}
	return added, nil
}

// Commit ends the isolate's contexts, and starts the imported ones as copies. commit has to commit the
// changes that it is given, and may add those of files: no code runs between the two.
func (i *Import) Commit(ctx context.Context, commit func(...state.Change) error) error {
	s := i.service
	for _, whole := range i.wholes {
		if err := i.try(ctx, whole); err != nil {
			return err
		}
	}
	defer s.Start()
	return s.Hold(ctx, func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		defer s.measure()
		if err := i.replace(s.sessions, commit); err != nil {
			return err
		}
		s.sessions = i.sessions
		return nil
	})
}

// try has a worker take a turn with no events on an uploaded state, and keeps nothing of it. So a state
// that the engine cannot run is refused, and does not replace one that it can.
func (i *Import) try(ctx context.Context, whole Whole) error {
	if whole.Size == 0 {
		return nil
	}
	s := i.service
	k := &kernel{service: s, keys: keys{pages: importPrefix + whole.ID}, ctx: s.ctx}
	runner := s.cfg.NewRunner(s.language.engine)
	defer runner.Forget()
	_, err := runner.Run(ctx, &isolatepb.Turn{Limits: s.limits(backgroundTurn)}, &trial{pages: pages{kernel: k}})
	if _, hasFailed := errors.AsType[workers.Failure](err); hasFailed || errors.Is(err, workers.ErrStuck) {
		return cellapi.Refuse(http.StatusBadRequest, "the snapshot is damaged: context %s cannot run", whole.ID)
	}
	return err
}

// trial is the workers.Host of a turn of which nothing is kept.
type trial struct {
	pages
	inert
}

func (*trial) WritePages(*isolatepb.Pages) error { return nil }

func (i *Import) replace(old []*session, commit func(...state.Change) error) error {
	var changes []state.Change
	for _, session := range old {
		session.mu.Lock()
		defer session.mu.Unlock()
		if k := session.kernel; k != nil {
			k.saving.Lock()
			defer k.saving.Unlock()
		}
		changes = append(changes, session.keys().deleteAll()...)
	}
	var records []*isolatestatepb.Context
	for n, session := range i.sessions {
		whole, keys := i.wholes[n], session.keys()
		record := session.freshRecord()
		record.Count = whole.Count
		record.CellWaiting = whole.Size > 0 // it may be, and the turn that cancels it also learns of its timers
		records = append(records, record)
		changes = append(changes, keys.putRecord(record),
			state.PatchFrom(keys.pages, whole.Size, importPrefix+whole.ID), state.Delete(importPrefix+whole.ID))
	}
	if err := commit(changes...); err != nil {
		return err
	}
	for _, session := range old {
		session.deleted = true
		if session.kernel != nil {
			session.kernel.end(errReplaced)
		}
	}
	for n, session := range i.sessions {
		session.kernel = newKernel(session, records[n])
		session.kernel.isNewCopy = true
	}
	return nil
}
