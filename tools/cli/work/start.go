// Package work has the sandbox of `skerry work`: it starts one with a project in it, and keeps it
// until all that was done there is on a branch. Package gitsync moves the project.
package work

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"time"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/gitsync"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/progress"
)

const (
	// Life is how long a sandbox runs on without its client. It is then paused, and keeps the work.
	Life = 30 * time.Minute
	// cleanupTimeout is how long an interrupted run waits for a create, and for a kill.
	cleanupTimeout = 10 * time.Second
	// commandTag tells the user's command from ours.
	commandTag = "skerry-work"
)

// A sandbox's metadata has all that a later fetch needs. Its guest cannot change that.
const (
	metadataFormat   = "work.format"
	metadataProject  = "work.project"
	metadataManifest = "work.manifest"
)

// Options describe a run.
type Options struct {
	// Sandbox.Env is only for the command, and so stays out of snapshots. So does the network.
	Sandbox skerry.CreateOptions
	// Include has pathspecs of ignored files that are to be sent too.
	Include []string
	// NoCache sends everything, and keeps no snapshot.
	NoCache bool
}

// A Run is a sandbox with a project in it.
type Run struct {
	Sandbox *skerry.Sandbox
	// SentBytes is what it took to put the project there.
	SentBytes int64

	client   *skerry.Client
	project  gitsync.Project
	manifest string
	env      map[string]string
	log      io.Writer
	release  func()
}

// Start returns a sandbox that is ready for the command. It reports its progress to log.
// The caller ends with Discard or Finish.
func Start(ctx context.Context, client *skerry.Client, p gitsync.Project, opts Options, log io.Writer) (*Run, error) {
	reading := progress.Start(log, "Reading the repository")
	capture, err := p.Capture(ctx, opts.Include)
	reading.Stop()
	if err != nil {
		return nil, err
	}
	r := &Run{client: client, project: p, manifest: capture.Manifest(), env: opts.Sandbox.Env, log: log}
	sending := progress.Start(log, "Sending the repository")
	defer sending.Stop()
	err = r.fill(ctx, capture, opts, sending)
	if err == nil {
		err = capture.CheckOut(ctx, machine{r.Sandbox}, sending)
	}
	if err == nil {
		network := api.NetworkUpdate{Egress: opts.Sandbox.Network.Egress, AllowInternetAccess: new(false)}
		err = r.Sandbox.SetNetwork(ctx, network)
	}
	if err != nil {
		r.Discard(ctx)
		return nil, err
	}
	r.SentBytes = sending.Bytes()
	return r, nil
}

// fill gives the run a sandbox with the project's objects. The cache only saves time, so it causes no error.
func (r *Run) fill(ctx context.Context, capture gitsync.Capture, opts Options, count io.Writer) error {
	fresh := r.createOptions(opts.Sandbox)
	if err := r.create(ctx, fresh); err != nil {
		return err
	}
	var snapshots *cache
	if !opts.NoCache {
		var err error
		snapshots, err = openCache(ctx, r.client, projectID(r.project), fresh.Template, r.Sandbox)
		r.warnOfCache(ctx, err)
	}
	send := func(from cached) error {
		changed, err := capture.Send(ctx, machine{r.Sandbox}, count)
		if err == nil && changed && snapshots != nil {
			r.warnOfCache(ctx, snapshots.save(ctx, r.Sandbox, from))
		}
		return err
	}
	if snapshots == nil || snapshots.newest().id == "" {
		return send(cached{})
	}

	clone := fresh
	clone.Template, clone.Image, clone.CPUCount, clone.MemoryMB = snapshots.newest().id, "", 0, 0
	clone.Metadata = maps.Clone(fresh.Metadata)
	delete(clone.Metadata, api.MetadataImage)
	if r.create(ctx, clone) == nil && send(snapshots.newest()) == nil {
		return nil
	}
	if err := r.create(ctx, fresh); err != nil {
		return err
	}
	return send(cached{})
}

func (r *Run) warnOfCache(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		output.Complain(r.log, fmt.Sprint("the next run may have to send the whole repository: ", err))
	}
}

// createOptions are for a sandbox that nobody can reach without its token, that reaches
// nothing, and that is paused if its client goes away.
func (r *Run) createOptions(opts skerry.CreateOptions) skerry.CreateOptions {
	labels := map[string]string{}
	maps.Copy(labels, opts.Metadata)
	labels[metadataFormat] = strconv.Itoa(gitsync.ManifestFormat)
	labels[metadataProject] = projectID(r.project)
	labels[metadataManifest] = r.manifest
	opts.Metadata, opts.Env = labels, nil
	opts.Offline, opts.Network = true, api.Network{AllowPublicTraffic: new(false)}
	opts.Timeout, opts.AutoPause, opts.AutoResume = Life, true, true
	return opts
}

// create replaces the run's sandbox.
func (r *Run) create(ctx context.Context, opts skerry.CreateOptions) error {
	r.Discard(ctx)
	if err := context.Cause(ctx); err != nil {
		return err
	}
	// A create that is cut off may still succeed, and we would not know what to kill.
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(cleanupTimeout, cancel) })()
	sandbox, err := r.client.Create(lingering, opts)
	if err != nil {
		return err
	}
	if sandbox.Existed {
		return fmt.Errorf("sandbox %s has that name already, and a run needs a new one; choose another", sandbox.SandboxID)
	}
	r.Sandbox, r.release = sandbox, sandbox.KeepAlive(Life)
	return nil
}

// Discard ends the sandbox, with whatever is in it.
func (r *Run) Discard(ctx context.Context) {
	if r.release == nil {
		return
	}
	r.release()
	r.release = nil
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	if err := r.Sandbox.Kill(ctx); err != nil && skerry.StatusOf(err) != http.StatusNotFound {
		output.Complain(r.log, fmt.Sprintf("the sandbox is no longer needed; run `skerry sandbox kill %s`: %v",
			r.Sandbox.SandboxID, err))
	}
}

// Command returns the options that run a program in the project.
func (r *Run) Command(program []string) skerry.CommandOptions {
	return skerry.CommandOptions{Args: r.project.Command(program), Dir: "~/" + gitsync.Dir, Env: r.env, Tag: commandTag}
}
