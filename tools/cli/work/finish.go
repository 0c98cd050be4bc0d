package work

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/gitsync"
	"skerry.dev/skerry/tools/cli/progress"
)

const (
	// fetchTimeout bounds a sandbox that stalls, and a pack that is made to keep git busy.
	fetchTimeout = time.Hour
	// patience is how long a sandbox may be out of reach before the user is told to fetch later.
	patience   = 20 * time.Second
	retryPause = 500 * time.Millisecond
	// callTimeout bounds a call that moves no files.
	callTimeout = 30 * time.Second
)

// Find returns an earlier run whose sandbox is still there. The caller ends with Finish.
func Find(ctx context.Context, client *skerry.Client, p gitsync.Project, id string, log io.Writer) (*Run, error) {
	sandbox, err := client.Get(ctx, id)
	if err != nil {
		return nil, err
	}
	if err := checkOrigin(ctx, sandbox.Sandbox, p); err != nil {
		return nil, err
	}
	r := &Run{Sandbox: sandbox, client: client, project: p, manifest: sandbox.Metadata[metadataManifest], log: log}
	r.release = sandbox.KeepAlive(Life)
	return r, nil
}

func checkOrigin(ctx context.Context, s api.Sandbox, p gitsync.Project) error {
	switch format, err := strconv.Atoi(s.Metadata[metadataFormat]); {
	case err != nil:
		return fmt.Errorf("sandbox %s was not started by `skerry work`; copy from it with `skerry sandbox cp`", s.SandboxID)
	case format > gitsync.ManifestFormat:
		return fmt.Errorf("sandbox %s was started by a later release of skerry; upgrade this one", s.SandboxID)
	case s.Metadata[metadataProject] != projectID(p) && !p.Has(ctx, s.Metadata[metadataManifest]):
		return fmt.Errorf("sandbox %s was not sent the repository at %q; name the one that it was", s.SandboxID, p.Root)
	}
	return nil
}

// FinishOptions say what becomes of the work, and of the sandbox.
type FinishOptions struct {
	// Branch is made even if nothing has changed. Without it, the branch is named after the sandbox.
	Branch string
	// Mixed and MaxBytes are as in gitsync.FetchOptions.
	Mixed    bool
	MaxBytes int64
	// Keep pauses the sandbox where it would be ended.
	Keep bool
}

// A Report says what a run has come to.
type Report struct {
	gitsync.Result
	SentBytes     int64 `json:"sentBytes"`
	ReceivedBytes int64 `json:"receivedBytes"`
	// Refused are the hosts that the network's policy has kept from the command.
	Refused []string `json:"refused,omitempty"`
	// Kept says that the sandbox is still there, and StillRunning that the command is too.
	Kept         bool `json:"kept"`
	StillRunning bool `json:"stillRunning,omitempty"`
}

// Finish brings the work back. It ends the sandbox only if none is left there, and otherwise keeps it for Find.
func (r *Run) Finish(ctx context.Context, opts FinishOptions) (Report, error) {
	report := Report{SentBytes: r.SentBytes}
	err := r.fetchPatiently(ctx, opts, &report)
	if err == nil {
		report.Refused = r.refusedHosts(ctx)
	}
	if err == nil && !opts.Keep && !report.StillRunning && len(report.LeftBehind) == 0 {
		r.Discard(ctx)
		return report, nil
	}
	r.release()
	report.Kept = !errors.Is(err, errSandboxGone)
	if report.Kept && !report.StillRunning && !isTransient(err) && ctx.Err() == nil {
		_, _ = r.Sandbox.Pause(ctx, skerry.PauseOptions{}) // or else it pauses itself after Life
	}
	return report, err
}

var errSandboxGone = errors.New("the sandbox is gone, with the work in it")

func (r *Run) fetchPatiently(ctx context.Context, opts FinishOptions, report *Report) error {
	ctx, cancel := context.WithTimeoutCause(ctx, fetchTimeout, fmt.Errorf("it has taken over %s", fetchTimeout))
	defer cancel()
	receiving := progress.Start(r.log, "Bringing the work back")
	defer receiving.Stop()
	var giveUp time.Time
	for {
		err := r.fetch(ctx, opts, report, receiving)
		report.ReceivedBytes = receiving.Bytes()
		giveUp = cmp.Or(giveUp, time.Now().Add(patience))
		if !isTransient(err) || time.Now().After(giveUp) {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(retryPause):
		}
	}
}

func (r *Run) fetch(ctx context.Context, opts FinishOptions, report *Report, count io.Writer) (err error) {
	if report.StillRunning, err = r.wake(ctx); err != nil {
		return err
	}
	id := r.Sandbox.SandboxID
	report.Result, err = r.project.Fetch(ctx, machine{r.Sandbox}, gitsync.FetchOptions{
		Manifest: r.manifest,
		Branch:   cmp.Or(opts.Branch, "skerry-work/"+id[max(0, len(id)-8):]),
		Always:   opts.Branch != "",
		Mixed:    opts.Mixed,
		MaxBytes: opts.MaxBytes,
		Count:    count,
	})
	return err
}

// wake resumes the sandbox if it is paused, and reports whether the command still runs.
func (r *Run) wake(ctx context.Context) (isRunning bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := r.client.Connect(ctx, r.Sandbox.SandboxID, skerry.ConnectOptions{Timeout: Life})
	if skerry.StatusOf(err) == http.StatusNotFound {
		return false, fmt.Errorf("%w: %w", errSandboxGone, err)
	}
	var commands []skerry.CommandInfo
	if err == nil {
		commands, err = r.Sandbox.Commands(ctx)
	}
	if err != nil {
		return false, markTransient(err)
	}
	return slices.ContainsFunc(commands, func(c skerry.CommandInfo) bool { return c.Tag == commandTag }), nil
}

// refusedHosts is only a hint, so it ignores a failure.
func (r *Run) refusedHosts(ctx context.Context) (hosts []string) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	log, _ := r.client.EgressLog(ctx, r.Sandbox.SandboxID)
	for _, contact := range log.Contacts {
		if !contact.Allowed {
			hosts = append(hosts, cmp.Or(contact.Name, contact.Address))
		}
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}
