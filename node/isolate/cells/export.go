package cells

import (
	"context"
	"io"
	"io/fs"
	"strings"

	"skerry.dev/skerry/node/cellapi"
	"skerry.dev/skerry/proto/isolatepb"
)

// A Whole describes a context whose state is whole, and so does not depend on an engine's fresh state.
type Whole struct {
	cellapi.Context
	// Count is how many cells it has begun.
	Count int32
	// Size is that of its state. It is 0 if the context has run nothing.
	Size int64
}

// Export gives visit each context of cfg.State, with its whole state. It runs none of their code. It
// changes cfg.State, which therefore has to be a scratch copy: one saved under Hold, and restored.
func Export(ctx context.Context, cfg Config, visit func(Whole, io.Reader) error) error {
	s, err := Open(cfg)
	if err != nil {
		return err
	}
	defer s.Close()
	for _, session := range s.sessions {
		if err := session.export(ctx, visit); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) export(ctx context.Context, visit func(Whole, io.Reader) error) error {
	whole := Whole{Context: s.describe()}
	k := s.kernel
	host := &exporter{pages: pages{kernel: k}}
	if k == nil || host.StateBytes() == 0 {
		return visit(whole, strings.NewReader(""))
	}
	whole.Count = k.record.Count
	end, err := k.runner.Run(ctx, &isolatepb.Turn{Limits: s.service.limits(backgroundTurn), AllPages: true}, host)
	if err != nil {
		return err
	}
	if err := k.commit(host.changes(end.StateBytes)...); err != nil {
		return err
	}
	r, err := k.openPages()
	if err != nil {
		return err
	}
	defer r.Close()
	whole.Size = r.Size()
	return visit(whole, io.NewSectionReader(r, 0, r.Size()))
}

// Config returns what the isolate was given, as a start for Export's.
func (s *Service) Config() Config { return s.cfg }

// EngineVersion asks a worker which engine the isolate has. Whole states move only between equal ones.
func (s *Service) EngineVersion(ctx context.Context) (string, error) {
	runner := s.cfg.NewRunner(s.language.engine)
	defer runner.Forget()
	end, err := runner.Run(ctx, &isolatepb.Turn{Limits: s.limits(backgroundTurn)}, blank{})
	return end.GetEngineVersion(), err
}

// inert is the part of a workers.Host for a turn with no events, which has no reason to have an effect.
type inert struct{}

func (inert) Effect(*isolatepb.Effect) error { return nil }

func (inert) AwaitFiles(bool) error { return fs.ErrPermission }

func (inert) File(*isolatepb.FileRequest) *isolatepb.FileResponse { return nil }

// exporter is the workers.Host that gathers a whole state.
type exporter struct {
	pages
	inert
}

// blank is the workers.Host of a new context, of which nothing is kept.
type blank struct{ inert }

func (blank) StateBytes() int64                            { return 0 }
func (blank) ReadPages(func(*isolatepb.Pages) error) error { return nil }
func (blank) WritePages(*isolatepb.Pages) error            { return nil }
