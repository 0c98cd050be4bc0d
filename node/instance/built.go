package instance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/node/rootfs"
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
		settings, err := in.settings()
		if err != nil || settings.GetStartCommand()+settings.GetReadyCommand() == "" {
			return err
		}
		if err := errors.Join(in.individualise(ctx, &guestpb.RefreshRequest{}), in.OpenFor(built)); err != nil {
			return err
		}
		if err := in.start(ctx, settings, output); err != nil {
			return err
		}
		in.outlet.Shut()
		return in.prepare(ctx, &guestpb.PrepareRequest{HoldProcesses: in.runtime.Info().OwnClock})
	})
}

// settings returns nil for an image without any.
func (in *Instance) settings() (*buildpb.Settings, error) {
	if in.root.Path == "" {
		return nil, nil
	}
	image, err := os.Open(in.root.Path)
	if err != nil {
		return nil, err
	}
	defer image.Close()
	text, err := rootfs.ReadFile(image, buildpb.SettingsFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return buildpb.ParseSettings(text)
}

// start returns once the ready command has succeeded. The start command runs on.
func (in *Instance) start(ctx context.Context, settings *buildpb.Settings, output io.Writer) error {
	var watchers sync.WaitGroup
	defer watchers.Wait()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	ctx, cancel := context.WithTimeoutCause(ctx, readyTimeout, fmt.Errorf("the ready command did not succeed within %s", readyTimeout))
	defer cancel()
	watchers.Go(func() { in.WatchMemory(ctx) })

	begun, pause := make(chan struct{}), readyRetry
	if settings.StartCommand == "" {
		close(begun)
	} else {
		watchers.Go(func() {
			if err := in.follow(ctx, settings.StartCommand, sync.OnceFunc(func() { close(begun) }), output); err != nil {
				fail(fmt.Errorf("the start command failed: %w", err))
			}
		})
	}
	if settings.ReadyCommand == "" {
		pause = startGrace
	}
	select {
	case <-begun:
	case <-ctx.Done():
	}
	for attempt := 0; ; attempt++ {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-in.Done():
			return fmt.Errorf("its sandbox ended: %s", in.Cause())
		case <-time.After(pause):
		}
		said := output
		if attempt > 0 { // each would say the same
			said = io.Discard
		}
		if settings.ReadyCommand == "" || in.Act(ctx, &buildpb.Action{Kind: &buildpb.Action_Run{Run: settings.ReadyCommand}}, nil, said) == nil {
			return context.Cause(ctx)
		}
	}
}

// follow runs a command as a client would, so that a sandbox lists it and has its output.
func (in *Instance) follow(ctx context.Context, command string, begun func(), output io.Writer) error {
	client := processpb.NewProcessClient(relay.Client{Transport: in.Guest()}, guestURL,
		connect.WithReadMaxBytes(maxEventBytes), connect.WithAcceptCompression("gzip", nil, nil))
	// A deadline would go with the call, and end the command.
	call, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	events, err := client.Start(call, &processpb.StartRequest{
		Process: &processpb.Config{Cmd: "/bin/bash", Args: []string{"-l", "-c", command}}, Tag: new("start_cmd"), Stdin: new(false),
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
