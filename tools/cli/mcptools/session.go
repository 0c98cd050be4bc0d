package mcptools

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

// How long a sandbox outlives its last use.
const (
	DefaultIdle = 15 * time.Minute
	minIdle     = 3 * time.Second
	maxIdle     = 24 * time.Hour
)

const (
	// labelKey is the metadata that says whose a sandbox is. Forks inherit it.
	labelKey = "mcp.session"
	// maxRemembered is how many default sandboxes a process knows without asking.
	maxRemembered = 10_000
	// cleanupTimeout bounds the killing of a session's sandboxes.
	cleanupTimeout = 30 * time.Second
)

func checkIdle(idle time.Duration) error {
	if idle < minIdle || idle > maxIdle {
		return errors.New("idle must be from 3s to 24h, such as 15m")
	}
	return nil
}

// A session is one agent's sandboxes. The regions' record of them is all its state,
// so any process can take it up.
type session struct {
	client *skerry.Client
	label  string
	// sessionless says that it stands in for a session during one request. Its label is never used again.
	sessionless bool
	// create describes its sandboxes. Timeout is how long one outlives its last use.
	create skerry.CreateOptions
	// defaults has default sandboxes' IDs by their idempotency keys. It is only a hint.
	defaults *lru.Cache[string, string]
	// made, if one process serves it from start to end, has all that it has made, by ID. That
	// is more exact than the label, which goes by a fork's parent and not by who asked for it.
	made *sync.Map
}

func newDefaults() *lru.Cache[string, string] {
	cache, _ := lru.New[string, string](maxRemembered) // fails only for a size of zero
	return cache
}

// digest gives nothing away of its parts.
func digest(parts ...any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "skerry mcp %#v", parts))
	return hex.EncodeToString(sum[:16])
}

func (s *session) idle() time.Duration { return s.create.Timeout }

func (s *session) start(ctx context.Context, opts skerry.CreateOptions) (*skerry.Sandbox, error) {
	opts.Metadata = map[string]string{}
	maps.Copy(opts.Metadata, s.create.Metadata)
	opts.Metadata[labelKey] = s.label
	sandbox, err := s.client.Create(ctx, opts)
	if skerry.StatusOf(err) == http.StatusConflict {
		// The name or the idempotency key may have a sandbox already, which differs only in this.
		opts.Timeline = !opts.Timeline
		if found, retryErr := s.client.Create(ctx, opts); retryErr == nil {
			sandbox, err = found, nil
		}
	}
	if err == nil && !sandbox.Existed {
		s.remember(ctx, sandbox)
	}
	return sandbox, err
}

// running lists the session's sandboxes, oldest first. One that a user has paused is theirs to keep.
func (s *session) running(ctx context.Context) (list []api.Sandbox, _ error) {
	if s.made != nil {
		return s.runningOfMade(ctx), nil
	}
	filter := skerry.ListOptions{
		Metadata:    map[string]string{labelKey: s.label},
		State:       api.StateRunning,
		OldestFirst: true,
	}
	for sandbox, err := range s.client.Sandboxes(ctx, filter) {
		if err != nil {
			return nil, err
		}
		list = append(list, sandbox)
	}
	return list, nil
}

// runningOfMade takes one that cannot be asked about to be running.
func (s *session) runningOfMade(ctx context.Context) (list []api.Sandbox) {
	for id, sandbox := range s.made.Range {
		if now, err := s.client.Get(ctx, id.(string)); skerry.StatusOf(err) == http.StatusNotFound {
			s.made.Delete(id)
		} else if err != nil || now.State == api.StateRunning {
			list = append(list, sandbox.(api.Sandbox))
		}
	}
	slices.SortFunc(list, func(a, b api.Sandbox) int { return a.StartedAt.Compare(b.StartedAt) })
	return list
}

// forEach does something to all running sandboxes. It is no error that one has ended meanwhile.
func (s *session) forEach(ctx context.Context, do func(id string) error) error {
	list, err := s.running(ctx)
	var group errgroup.Group
	group.SetLimit(8)
	for _, sandbox := range list {
		group.Go(func() error {
			if err := do(sandbox.SandboxID); skerry.StatusOf(err) != http.StatusNotFound {
				return err
			}
			return nil
		})
	}
	return errors.Join(err, group.Wait())
}

// end kills the session's sandboxes, even if ctx has ended.
func (s *session) end(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	return s.forEach(ctx, func(id string) error { return s.killIfOwned(ctx, id) })
}

// use returns a sandbox, or for "" the default one, with its idle time ahead of it.
func (s *session) use(ctx context.Context, id string, a *answer) (*skerry.Sandbox, error) {
	if id == "" {
		return s.useDefault(ctx, a)
	}
	sandbox, err := s.client.Use(ctx, id, s.idle())
	if skerry.StatusOf(err) == http.StatusNotFound {
		err = fmt.Errorf("%w. %s", err, s.goneAdvice())
	}
	return sandbox, err
}

// useDefault relies on an idempotency key, which gives the same sandbox for as long as that
// lives, to calls at any gateway and at the same moment.
func (s *session) useDefault(ctx context.Context, a *answer) (*skerry.Sandbox, error) {
	if s.sessionless {
		return nil, errNoDefault
	}
	opts := s.create
	opts.IdempotencyKey = "mcp-" + digest(s.label, opts.Template, opts.Timeout)
	if id, ok := s.defaults.Get(opts.IdempotencyKey); ok {
		if sandbox, err := s.client.Use(ctx, id, s.idle()); skerry.StatusOf(err) != http.StatusNotFound {
			return sandbox, err
		}
	}
	before, err := s.running(ctx)
	if err != nil {
		return nil, err
	}
	sandbox, err := s.start(ctx, opts)
	if err != nil {
		return nil, err
	}
	s.defaults.Add(opts.IdempotencyKey, sandbox.SandboxID)
	existed := slices.ContainsFunc(before, func(old api.Sandbox) bool { return old.SandboxID == sandbox.SandboxID })
	if existed || sandbox.Existed || sandbox.State != api.StateRunning {
		return s.client.Use(ctx, sandbox.SandboxID, s.idle())
	}
	a.textf("[Started %s as your default sandbox, with no earlier variables or files. It ends once unused for %s.]",
		sandbox.SandboxID, s.idle())
	if api.IsIsolate(sandbox.Runtime) {
		a.textf("[%s]", isolateNotice)
	}
	return sandbox, nil
}

// inSandbox is embedded in the input of a tool that works in one.
type inSandbox struct {
	SandboxID string `json:"sandbox_id,omitempty" jsonschema:"leave this out to use your default sandbox"`
}

func (in inSandbox) id() string { return in.SandboxID }

// within makes a tool of work in a sandbox, which does not expire meanwhile.
func within[In interface{ id() string }](
	work func(context.Context, *caller, *skerry.Sandbox, In, *answer) error,
) func(context.Context, *caller, In, *answer) error {
	return func(ctx context.Context, c *caller, in In, a *answer) error {
		sandbox, err := c.use(ctx, in.id(), a)
		if err != nil {
			return err
		}
		defer sandbox.KeepAlive(c.idle())()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		if c.cancelMark != "" {
			go watchMark(ctx, sandbox, c.cancelMark, cancel)
		}
		return work(ctx, c, sandbox, in, a)
	}
}
