package usercmd

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/endpoints"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/progress"
	"skerry.dev/skerry/tools/cli/remote"
)

type buildOptions struct {
	skerry.TemplateBuild
	dockerfile        dockerfileOptions
	archive, username string
	pool              uint32
}

func buildCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "build NAME[:TAG] [DIR]",
		Args:  cobra.RangeArgs(1, 2),
		Short: "Build a template from DIR/Dockerfile, an image, an image archive or another template",
		Example: `  skerry template build agent .
  skerry template build slim --image python:3.13-slim --pool 2
  skerry template build big --from code-interpreter-v1 --memory-mb 8192`,
	}
	o := &buildOptions{}
	flags := cmd.Flags()
	o.dockerfile.addFlags(flags)
	flags.StringVar(&o.Recipe.FromImage, "image", "", "an image in a registry, in place of a Dockerfile")
	flags.StringVar(&o.archive, "archive", "", "a tar file from docker save or docker export, or of an OCI layout")
	flags.StringVar(&o.Recipe.FromTemplate, "from", "", "another template")
	cmd.MarkFlagsMutuallyExclusive("file", "image", "archive", "from")
	flags.StringVar(&o.username, "username", "",
		"for the registry; the password is in $"+endpoints.RegistryPasswordVariable)
	flags.StringVar(&o.Recipe.StartCmd, "start-cmd", "",
		"a command that is already running in every sandbox (default CMD and ENTRYPOINT)")
	flags.StringVar(&o.Recipe.ReadyCmd, "ready-cmd", "", "succeeds once that is ready (default HEALTHCHECK)")
	flags.StringSliceVar(&o.Tags, "tag", nil, "more tags")
	flags.Uint32Var(&o.CPUCount, "cpus", 0, "CPU limit (default 2)")
	flags.Uint32Var(&o.MemoryMB, "memory-mb", 0, "memory limit (default 2048)")
	flags.Uint32Var(&o.MinFreeDiskMB, "disk-mb", 0, "what each sandbox can write (default 8192)")
	flags.Uint32Var(&o.pool, "pool", 0, "warm sandboxes on each node (default as before, or 0)")
	flags.BoolVar(&o.Recipe.Force, "no-cache", false, "take every step again")
	run := func(ctx context.Context, client *skerry.Client, args []string) (build api.RequestedBuild, _ error) {
		o.Name = args[0]
		if flags.Changed("pool") {
			o.PoolSize = &o.pool
		}
		release, err := o.readSource(args[1:], cmd.ErrOrStderr())
		if err != nil {
			return build, err
		}
		defer release()
		return o.build(ctx, client, cmd.ErrOrStderr())
	}
	show := func(t *output.Table, build api.RequestedBuild) {
		t.Row(build.TemplateID, strings.Join(build.Tags, ","), build.BuildID)
	}
	return remote.SlowReport(cmd, run, show)
}

// readSource fills in the recipe. dir is empty, or has the directory that was given.
func (o *buildOptions) readSource(dir []string, notes io.Writer) (release func(), err error) {
	if o.username != "" {
		password := os.Getenv(endpoints.RegistryPasswordVariable)
		if password == "" {
			return nil, fmt.Errorf("--username needs the password in $%s", endpoints.RegistryPasswordVariable)
		}
		o.Recipe.FromImageRegistry = &api.Registry{Type: "registry", Username: o.username, Password: password}
	}
	o.Recipe.ImageDefaults = o.archive+o.Recipe.FromImage != ""
	switch {
	case o.archive+o.Recipe.FromImage+o.Recipe.FromTemplate == "":
		return o.dockerfile.read(cmp.Or(strings.Join(dir, ""), "."), &o.TemplateBuild, notes)
	case len(dir) > 0 || o.dockerfile.areGiven():
		return nil, errors.New("a directory, --build-arg, --target, --secret, --registry and --whole-context " +
			"are for a Dockerfile, and not for --image, --archive or --from")
	case o.archive == "":
		return func() {}, nil
	}
	write := func(w io.Writer) error {
		f, err := os.Open(o.archive)
		if err != nil {
			return err
		}
		defer f.Close()
		if _, err := f.Seek(0, io.SeekStart); err != nil {
			return fmt.Errorf("--archive is read twice, so it cannot be a pipe: %w", err)
		}
		_, err = io.Copy(w, f)
		return err
	}
	sum := sha256.New()
	err = write(sum)
	o.Recipe.FromArchive = fmt.Sprintf("%x", sum.Sum(nil))
	o.Files = map[string]func(io.Writer) error{o.Recipe.FromArchive: write}
	return func() {}, err
}

func (o *buildOptions) build(ctx context.Context, client *skerry.Client, log io.Writer) (api.RequestedBuild, error) {
	uploading := progress.Start(log, "Uploading")
	for hash, write := range o.Files {
		o.Files[hash] = func(w io.Writer) error { return write(io.MultiWriter(w, uploading)) }
	}
	build, err := client.StartBuild(ctx, o.TemplateBuild)
	uploading.Stop()
	if err != nil {
		return build, err
	}
	err = client.FollowBuild(ctx, build.TemplateID, build.BuildID, showBuildLine(log))
	if failure, ok := errors.AsType[*skerry.BuildError](err); ok {
		if line, _ := strconv.Atoi(failure.Step); line > 0 && o.Recipe.Dockerfile != nil {
			return build, fmt.Errorf("the build failed at line %d of %s", line, o.dockerfile.file)
		}
		return build, errors.New(output.Printable(err.Error()))
	}
	if err != nil {
		return build, fmt.Errorf("%w; the build may go on, as `skerry template logs %s` shows", err, build.TemplateID)
	}
	return build, nil
}
