package instance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/node/instance/guestclient"
	"skerry.dev/skerry/proto/buildpb"
	"skerry.dev/skerry/proto/e2b/processpb"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/transport/relay"
)

const (
	readyTimeout = 5 * time.Minute
	readyRetry   = 250 * time.Millisecond
	// startGrace is how long a start command without a ready command is watched for failure.
	startGrace    = time.Second
	maxEventBytes = 1 << 20
)

// SnapshotBuilt is Snapshot, for a tenant's template. Its start command runs first,
// and writes to output, which has to be safe for concurrent use.
//
// Each node does this for itself. So a template needs no one runtime or CPU, and
// outlasts upgrades, as a stock one does.
func (h *Host) SnapshotBuilt(ctx context.Context, built *nodepb.Built, output io.Writer) (*Snapshot, error) {
	return h.snapshotAfter(ctx, built.Template.Spec, func(in *Instance) error {
		return runStartCommand(ctx, in, built, output)
	})
}

// runStartCommand does nothing for a template that has none.
func runStartCommand(ctx context.Context, in *Instance, built *nodepb.Built, output io.Writer) error {
	settings, err := readSettings(in.root)
	if err != nil || settings.GetStartCommand()+settings.GetReadyCommand() == "" {
		return err
	}
	b := &BuildMachine{in}
	if err := in.guest.Individualise(ctx, &guestpb.RefreshRequest{}); err != nil {
		return err
	}
	if err := b.OpenFor(built); err != nil {
		return err
	}
	if err := b.start(ctx, settings, output); err != nil {
		return err
	}
	in.egress.Shut()
	return in.host.prepareGuest(ctx, in, &guestpb.PrepareRequest{HoldProcesses: in.runtime.Info().OwnClock})
}

// readSettings returns those of an image. They are empty if it has none, or if the image is not set.
func readSettings(root RootImage) (*buildpb.Settings, error) {
	if root.Layers == nil {
		return &buildpb.Settings{}, nil
	}
	image, err := root.Open()
	if err != nil {
		return nil, err
	}
	defer image.Close()
	tree, err := image.Tree()
	if err != nil {
		return nil, err
	}
	text, err := tree.ReadFile(buildpb.SettingsFile, buildpb.MaxSettingsBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return &buildpb.Settings{}, nil
	}
	if err != nil {
		return nil, err
	}
	return buildpb.ParseSettings(text)
}

// start returns once the ready command has succeeded. The start command runs on.
func (b *BuildMachine) start(ctx context.Context, settings *buildpb.Settings, output io.Writer) error {
	var watchers sync.WaitGroup
	defer watchers.Wait()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	notReady := fmt.Errorf("the ready command did not succeed within %s", readyTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, readyTimeout, notReady)
	defer cancel()
	watchers.Go(func() { b.WatchMemory(ctx) })

	begun := make(chan struct{})
	if settings.StartCommand == "" {
		close(begun)
	} else {
		watchers.Go(func() {
			onBegun := sync.OnceFunc(func() { close(begun) })
			if err := b.follow(ctx, startConfig(settings), onBegun, output); err != nil {
				fail(fmt.Errorf("the start command failed: %w", err))
			}
		})
	}
	select {
	case <-begun:
	case <-ctx.Done():
	}
	return b.awaitReady(ctx, settings, output)
}

// awaitReady repeats the ready command until it succeeds. If there is none, it only waits a moment.
func (b *BuildMachine) awaitReady(ctx context.Context, settings *buildpb.Settings, output io.Writer) error {
	command := settings.ReadyCommand
	pause := readyRetry
	if command == "" {
		pause = startGrace
	}
	action := &buildpb.Action{Kind: &buildpb.Action_Run{Run: command}, RunArgs: settings.ReadyArgs}
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-b.in.Done():
			return fmt.Errorf("its sandbox ended: %s", b.in.Cause())
		case <-time.After(pause):
		}
		if command == "" || b.Act(ctx, action, nil, output) == nil {
			return context.Cause(ctx)
		}
		output = io.Discard // each attempt would say the same
	}
}

func startConfig(settings *buildpb.Settings) *processpb.Config {
	if args := settings.StartArgs; len(args) > 0 {
		return &processpb.Config{Cmd: args[0], Args: args[1:]}
	}
	return &processpb.Config{Cmd: "/bin/bash", Args: []string{"-l", "-c", settings.StartCommand}}
}

// follow runs a command as a client would, so that a sandbox lists it and has its output.
func (b *BuildMachine) follow(ctx context.Context, command *processpb.Config, begun func(), output io.Writer) error {
	client := processpb.NewProcessClient(relay.Client{Transport: b.in.Guest()}, guestclient.URL,
		connect.WithReadMaxBytes(maxEventBytes), connect.WithAcceptCompression("gzip", nil, nil))
	// A deadline would go with the call, and end the command.
	call, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	events, err := client.Start(call, &processpb.StartRequest{
		Process: command,
		Tag:     new("start_cmd"),
		Stdin:   new(false),
	})
	if err != nil {
		return err
	}
	defer events.Close()
	for events.Receive() {
		begun()
		event := events.Msg().GetEvent()
		_, _ = output.Write(append(event.GetData().GetStdout(), event.GetData().GetStderr()...))
		if end := event.GetEnd(); end.GetExitCode() != 0 {
			return fmt.Errorf("%.200s", end.GetStatus())
		}
	}
	return events.Err()
}
