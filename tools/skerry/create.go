package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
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
	flags.VarP(envFlag(opts.Env), "env", "e", envUsage)
	flags.VarP(pairsFlag(opts.Metadata), "metadata", "m", "a label (repeatable)")
	flags.Var((*mountsFlag)(&opts.Volumes), "volume", "mount a volume (repeatable)")
	flags.BoolVar(&opts.Offline, "offline", false, "let it reach nothing")
	flags.StringSliceVar(&opts.Network.AllowOut, "allow-out", nil, "let it reach only these domains and ranges")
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

// pairsFlag gathers KEY=VALUE. Unlike pflag's own, it leaves commas and quotes alone.
type pairsFlag map[string]string

func (f pairsFlag) Type() string   { return "KEY=VALUE" }
func (f pairsFlag) String() string { return "" }

func (f pairsFlag) Set(text string) error {
	key, value, ok := strings.Cut(text, "=")
	if !ok || key == "" {
		return errors.New("it must be like KEY=VALUE")
	}
	f[key] = value
	return nil
}

const envUsage = "set a variable; a bare NAME passes on this shell's (repeatable)"

// envFlag is pairsFlag, and also takes a name alone, which keeps a secret out of the list of processes.
type envFlag map[string]string

func (f envFlag) Type() string   { return "NAME=VALUE" }
func (f envFlag) String() string { return "" }

func (f envFlag) Set(text string) error {
	if strings.Contains(text, "=") {
		return pairsFlag(f).Set(text)
	}
	value, ok := os.LookupEnv(text)
	if !ok {
		return errors.New("this shell has no such variable; give NAME=VALUE")
	}
	f[text] = value
	return nil
}

// lifeFlag is how long a sandbox lives, which the API counts in seconds.
type lifeFlag time.Duration

func (f *lifeFlag) Type() string   { return "duration" }
func (f *lifeFlag) String() string { return time.Duration(*f).String() }

func (f *lifeFlag) Set(text string) error {
	life, err := time.ParseDuration(text)
	if err != nil || life < time.Second {
		return errors.New("it must be at least a second, such as 90s, 10m or 2h")
	}
	*f = lifeFlag(life)
	return nil
}

func timeoutFlag(cmd *cobra.Command, usage string) *time.Duration {
	timeout := new(lease)
	cmd.Flags().Var((*lifeFlag)(timeout), "timeout", usage)
	return timeout
}

// startTemporary returns a sandbox that lasts until end is called, or for a lease after this process.
func startTemporary(ctx context.Context, client *skerry.Client, opts skerry.CreateOptions, stderr io.Writer) (_ *skerry.Sandbox, end func(), _ error) {
	defer progress.Start(stderr, "Starting a sandbox").Stop()
	// A create that is cut off may still succeed, and we would not know what to kill.
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(cleanupTimeout, cancel) })()
	opts.Timeout = lease
	sandbox, err := client.Create(lingering, opts)
	if err != nil {
		return nil, nil, err
	}
	release := sandbox.KeepAlive(lease)
	return sandbox, func() {
		release()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		if err := sandbox.Kill(ctx); err != nil && skerry.StatusOf(err) != http.StatusNotFound {
			complain(stderr, fmt.Sprintf("sandbox %s could not be killed, and will end by itself within %s: %v", sandbox.SandboxID, lease, err))
		}
	}, nil
}

// borrow returns a sandbox that does not expire until release is called.
func borrow(ctx context.Context, client *skerry.Client, id string) (_ *skerry.Sandbox, release func(), _ error) {
	sandbox, err := client.Use(ctx, id, lease)
	if err != nil {
		return nil, nil, err
	}
	return sandbox, sandbox.KeepAlive(lease), nil
}
