package skerry

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"skerry.dev/skerry/proto/api"
)

// CreateOptions describe a new sandbox. All may be left out.
type CreateOptions struct {
	// Name stands for the sandbox's ID in later calls. If a sandbox has it already, Create resumes and
	// returns that one.
	Name string
	// Template is a template or a snapshot, by default api.TemplateInterpreter.
	Template string
	// Image is a public image's reference, to start from in place of a template. The first create
	// of an image waits until that has been pulled, or its context ends.
	Image string
	// CPUCount and MemoryMB replace the template's.
	CPUCount, MemoryMB uint32
	// Timeout is how long the sandbox lives, in whole seconds.
	Timeout  time.Duration
	Metadata map[string]string
	Env      map[string]string
	// Location is the user's, as "LAT,LON".
	Location string
	// IdempotencyKey makes it safe to repeat the create.
	IdempotencyKey string
	// BypassPool restores a new sandbox even if a warm one is ready.
	BypassPool bool
	// AutoPause pauses the sandbox at its timeout, and AutoResume wakes it for a call.
	AutoPause, AutoResume bool
	// Timeline records each cell, command and file write as a step. See Client.Timeline.
	Timeline bool
	// GPUs is how many whole GPUs it has. With any, it cannot be paused, forked or saved.
	GPUs uint32
	// Offline denies all that Network does not allow.
	Offline bool
	Network api.Network
	IAM     api.IAM
	Volumes []api.VolumeMount
}

// A Sandbox is a handle on a sandbox. It is safe for concurrent use.
type Sandbox struct {
	api.Sandbox
	Region  string
	Runtime string
	// FromPool says that Create was given a warm sandbox, or Connect a frozen one.
	FromPool bool
	// Existed says that Create has found the sandbox by its name, and has not made it.
	Existed bool

	client *Client
	user   string
}

// Create starts a sandbox in the nearest region that can take it.
func (c *Client) Create(ctx context.Context, opts CreateOptions) (*Sandbox, error) {
	body := api.NewSandbox{
		TemplateID: cmp.Or(opts.Template, api.TemplateInterpreter),
		Metadata:   map[string]string{},
		EnvVars:    opts.Env,
		Timeout:    seconds(opts.Timeout),
		CPUCount:   opts.CPUCount,
		MemoryMB:   opts.MemoryMB,
	}
	maps.Copy(body.Metadata, opts.Metadata)
	if opts.Name != "" {
		body.Metadata[api.MetadataName] = opts.Name
	}
	if opts.Image != "" {
		body.Metadata[api.MetadataImage] = opts.Image
	}
	if opts.GPUs > 0 {
		body.Metadata[api.MetadataGPUs] = strconv.FormatUint(uint64(opts.GPUs), 10)
	}
	if opts.Timeline {
		body.Metadata[api.MetadataTimeline] = "on"
	}
	body.AutoPause = opts.AutoPause
	body.AutoResume.Enabled = opts.AutoResume
	body.VolumeMounts = opts.Volumes
	body.Network = opts.Network
	body.IAM = opts.IAM
	if opts.Offline {
		body.AllowInternetAccess = new(false)
	}
	header := http.Header{}
	if opts.Location != "" {
		header.Set(api.HeaderLocation, opts.Location)
	}
	if opts.IdempotencyKey != "" {
		header.Set(api.HeaderIdempotencyKey, opts.IdempotencyKey)
	}
	if opts.BypassPool {
		header.Set(api.HeaderPool, api.PoolBypass)
	}
	for {
		sandbox, err := c.callForSandbox(ctx, http.MethodPost, "/v2/sandboxes", header, body)
		if !api.IsStillPulling(err) { // each attempt waits at the gateway
			return sandbox, err
		}
	}
}

// seconds leaves out a time of zero.
func seconds(d time.Duration) *int64 {
	if d == 0 {
		return nil
	}
	return new(int64(d / time.Second))
}

// Get returns a sandbox, running or paused. Here, as in every call, its name can stand for its ID.
func (c *Client) Get(ctx context.Context, id string) (*Sandbox, error) {
	return c.callForSandbox(ctx, http.MethodGet, "/sandboxes/"+url.PathEscape(id), http.Header{}, nil)
}

// callForSandbox makes a call whose reply describes a sandbox.
func (c *Client) callForSandbox(
	ctx context.Context, method, path string, header http.Header, body any,
) (*Sandbox, error) {
	info, replyHeader, err := callWith[api.Sandbox](ctx, c, method, path, header, body)
	if err != nil {
		return nil, err
	}
	return c.sandbox(info, replyHeader), nil
}

func (c *Client) sandbox(info api.Sandbox, header http.Header) *Sandbox {
	return &Sandbox{
		Sandbox:  info,
		Region:   header.Get(api.HeaderRegion),
		Runtime:  header.Get(api.HeaderRuntime),
		FromPool: header.Get(api.HeaderPool) == api.PoolHit,
		Existed:  header.Get(api.HeaderExisted) == "true",
		client:   c,
	}
}

// Kill ends the sandbox.
func (s *Sandbox) Kill(ctx context.Context) error { return s.client.Kill(ctx, s.SandboxID) }

// Kill ends a sandbox, running or paused.
func (c *Client) Kill(ctx context.Context, id string) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, "/sandboxes/"+url.PathEscape(id), nil)
	return err
}

// SetTimeout makes the sandbox end that long from now, in whole seconds.
func (s *Sandbox) SetTimeout(ctx context.Context, timeout time.Duration) error {
	body := api.Timeout{Timeout: new(int64(timeout / time.Second))}
	_, err := call[struct{}](ctx, s.client, http.MethodPost, s.path("/timeout"), body)
	return err
}

// KeepAlive renews a running sandbox's timeout until stop is called: after each third of
// life, it has that long again. It never shortens a timeout. So a sandbox that was made with
// that timeout lasts as long as it is needed, and ends by itself if this process dies.
func (s *Sandbox) KeepAlive(life time.Duration) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for pause := life / 3; sleep(ctx, pause) == nil; {
			attempt, cancel := context.WithTimeout(ctx, life/2)
			err := s.extend(attempt, life)
			cancel()
			pause = life / 3
			if StatusOf(err) == http.StatusNotFound {
				return
			}
			if err != nil {
				pause = life / 20
			}
		}
	})
	return func() {
		cancel()
		renewing.Wait()
	}
}

// extend leaves a paused sandbox alone, which Connect would resume.
func (s *Sandbox) extend(ctx context.Context, life time.Duration) error {
	now, err := s.client.Get(ctx, s.SandboxID)
	if err == nil && now.State == api.StateRunning {
		_, err = s.client.Connect(ctx, s.SandboxID, ConnectOptions{Timeout: life})
	}
	return err
}

// Use returns a sandbox that can take calls, and has at least life to live. Unlike Connect
// it resumes none, and so never puts an end to one that was paused to be kept: for that the
// status is 409, unless calls wake it.
func (c *Client) Use(ctx context.Context, id string, life time.Duration) (*Sandbox, error) {
	s, err := c.Get(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case s.State == api.StateRunning:
		return c.Connect(ctx, s.SandboxID, ConnectOptions{Timeout: life})
	case s.Lifecycle.AutoResume:
		return s, nil
	}
	return nil, api.Errorf(http.StatusConflict,
		"sandbox %s is paused; resume it first, as with `skerry sandbox resume %[1]s`", id)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}
