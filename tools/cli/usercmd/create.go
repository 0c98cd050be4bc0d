package usercmd

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/progress"
)

// cleanupTimeout is how long an interrupted command waits for a create, and then for a kill.
const cleanupTimeout = 10 * time.Second

// createFlags describe a new sandbox.
func createFlags(cmd *cobra.Command) func() skerry.CreateOptions {
	opts := skerry.CreateOptions{Env: map[string]string{}, Metadata: map[string]string{}}
	flags := cmd.Flags()
	flags.StringVarP(&opts.Template, "template", "t", api.TemplateInterpreter, "the template or snapshot to start from")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("template", completeTemplates))
	flags.StringVar(&opts.Image, "image", "", "a public image to start from, in place of a template")
	cmd.MarkFlagsMutuallyExclusive("template", "image")
	flags.Uint32Var(&opts.CPUCount, "cpus", 0, "CPU limit (default the template's)")
	flags.Uint32Var(&opts.MemoryMB, "memory-mb", 0, "memory limit (default the template's)")
	flags.Uint32Var(&opts.GPUs, "gpus", 0, "whole GPUs; with any, it cannot be paused, forked or saved")
	flags.VarP(envFlag(opts.Env), "env", "e", envUsage)
	flags.VarP(pairsFlag(opts.Metadata), "metadata", "m", "a label (repeatable)")
	flags.Var((*mountsFlag)(&opts.Volumes), "volume", "mount a volume (repeatable)")
	flags.BoolVar(&opts.Offline, "offline", false, "let it reach nothing")
	flags.StringSliceVar(&opts.Network.AllowOut, "allow-out", nil, "let it reach only these domains and ranges")
	flags.BoolVar(&opts.Timeline, "timeline", false, "record each cell, command and file write as a step to rewind to")
	flags.StringVar(&opts.Location, "location", "", "choose the region nearest to `LAT,LON`")
	regions := flags.String("regions", "", "a comma `LIST` of the only regions where it may be")
	durable := flags.String("durable", "", "checkpoint it at this `INTERVAL`, such as 10s, so that it outlives its region")
	return func() skerry.CreateOptions {
		opts.Offline = opts.Offline || flags.Changed("allow-out")
		if flags.Changed("regions") {
			opts.Metadata[api.MetadataRegions] = *regions
		}
		if flags.Changed("durable") {
			opts.Metadata[api.MetadataDurable] = *durable
		}
		return opts
	}
}

// startTemporary returns a sandbox that lasts until end is called, or for defaultLife if this process dies.
func startTemporary(
	ctx context.Context, client *skerry.Client, opts skerry.CreateOptions, stderr io.Writer,
) (_ *skerry.Sandbox, end func(), _ error) {
	defer progress.Start(stderr, "Starting a sandbox").Stop()
	// A create that is cut off may still succeed, and we would not know what to kill.
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(cleanupTimeout, cancel) })()
	opts.Timeout = defaultLife
	sandbox, err := client.Create(lingering, opts)
	if err != nil {
		return nil, nil, err
	}
	release := sandbox.KeepAlive(defaultLife)
	if sandbox.Existed { // it was found by its name, and is not ours to end
		return sandbox, release, nil
	}
	return sandbox, func() {
		release()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		if err := sandbox.Kill(ctx); err != nil && skerry.StatusOf(err) != http.StatusNotFound {
			output.Complain(stderr,
				fmt.Sprintf("sandbox %s could not be killed, and will end by itself within %s: %v",
					sandbox.SandboxID, defaultLife, err))
		}
	}, nil
}

// keepInUse returns a sandbox that does not expire until release is called.
func keepInUse(ctx context.Context, client *skerry.Client, id string) (_ *skerry.Sandbox, release func(), _ error) {
	sandbox, err := client.Use(ctx, id, defaultLife)
	if err != nil {
		return nil, nil, err
	}
	return sandbox, sandbox.KeepAlive(defaultLife), nil
}
