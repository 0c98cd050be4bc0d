package usercmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/cmdline"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/remote"
)

func templateCommand() *cobra.Command {
	return cmdline.Parent("template", "Build and manage your own templates",
		buildCommand(), listTemplatesCommand(), listImagesCommand(), listBuildsCommand(), buildLogsCommand(),
		cancelBuildCommand(), tagCommand(), untagCommand(), deleteTemplateCommand())
}

func listTemplatesCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List your templates, and the operator's"}
	run := func(ctx context.Context, client *skerry.Client, _ []string) ([]api.TemplateInfo, error) {
		return client.UsableTemplates(ctx)
	}
	show := func(t *output.Table, templates []api.TemplateInfo) {
		t.Row("TEMPLATE", "OWNER", "STATUS", "CPUS", "MEMORY MB", "DISK MB", "POOL", "IMAGE MB")
		for _, x := range templates {
			owner, image := "you", any(x.ImageMB)
			if x.IsDefault {
				owner, image = "operator", "-"
			}
			status := api.DescribeStatus(x.BuildStatus, x.BuildQueued)
			t.Row(x.TemplateID, owner, status, x.CPUCount, x.MemoryMB, x.DiskSizeMB, x.PoolSize, image)
		}
	}
	return remote.Report(cmd, run, show)
}

func listImagesCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "images", Short: "List the images that creates have named, with their templates"}
	run := func(ctx context.Context, client *skerry.Client, _ []string) ([]api.TemplateInfo, error) {
		return client.ImageTemplates(ctx)
	}
	show := func(t *output.Table, templates []api.TemplateInfo) {
		t.Row("IMAGE", "TEMPLATE", "STATUS", "IMAGE MB")
		for _, x := range templates {
			t.Row(x.Image, x.TemplateID, api.DescribeStatus(x.BuildStatus, x.BuildQueued), x.ImageMB)
		}
	}
	return remote.Report(cmd, run, show)
}

func listBuildsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "builds NAME",
		Short: "List a template's builds, with their tags",
		Args:  cobra.ExactArgs(1),
	}
	run := func(ctx context.Context, client *skerry.Client, args []string) ([]api.Build, error) {
		template, err := client.TemplateBuilds(ctx, args[0])
		return template.Builds, err
	}
	show := func(t *output.Table, builds []api.Build) {
		t.Row("BUILD", "REQUESTED", "STATUS", "TAGS")
		for _, b := range builds {
			status := api.DescribeStatus(b.Status, b.Queued)
			t.Row(b.BuildID, b.CreatedAt.Format(time.RFC3339), status, strings.Join(b.Tags, ","))
		}
	}
	return remote.Report(cmd, run, show)
}

func cancelBuildCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cancel NAME [BUILD]",
		Short: "Cancel a template's builds that are queued or running, or one of them",
		Args:  cobra.RangeArgs(1, 2),
	}
	run := func(ctx context.Context, client *skerry.Client, args []string) ([]string, error) {
		return client.CancelBuilds(ctx, args[0], strings.Join(args[1:], ""))
	}
	show := func(t *output.Table, ids []string) {
		for _, id := range ids {
			t.Row(id, "cancelled")
		}
	}
	return remote.Report(cmd, run, show)
}

func tagCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "tag NAME[:TAG|:BUILD] TAG...",
		Short: "Give tags to a build",
		Args:  cobra.MinimumNArgs(2),
	}
	run := func(ctx context.Context, client *skerry.Client, args []string) (api.AssignedTags, error) {
		return client.TagTemplate(ctx, args[0], args[1:]...)
	}
	show := func(t *output.Table, assigned api.AssignedTags) {
		t.Row(assigned.BuildID, strings.Join(assigned.Tags, ","))
	}
	return remote.Report(cmd, run, show)
}

func untagCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "untag NAME TAG...",
		Short: "Remove tags",
		Args:  cobra.MinimumNArgs(2),
	}
	run := func(ctx context.Context, client *skerry.Client, args []string) ([]string, error) {
		return args[1:], client.UntagTemplate(ctx, args[0], args[1:]...)
	}
	return remote.Report(cmd, run, output.Nothing)
}

func deleteTemplateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete NAME",
		Short: "Delete a template; its sandboxes and their snapshots stay",
		Args:  cobra.ExactArgs(1),
	}
	run := func(ctx context.Context, client *skerry.Client, args []string) ([]string, error) {
		return args, client.DeleteTemplate(ctx, args[0])
	}
	return remote.Report(cmd, run, output.Nothing)
}

func buildLogsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logs NAME [BUILD]",
		Short: "Follow a build's log; by default the last one's",
		Args:  cobra.RangeArgs(1, 2),
	}
	run := func(ctx context.Context, client *skerry.Client, args []string) (lines []api.BuildLogLine, _ error) {
		if len(args) == 1 {
			template, err := client.TemplateBuilds(ctx, args[0])
			if err != nil {
				return nil, err
			}
			args = append(args, template.Builds[0].BuildID)
		}
		onLine := showBuildLine(cmd.OutOrStdout())
		if output.WantsJSON(cmd) {
			onLine = func(line api.BuildLogLine) { lines = append(lines, line) }
		}
		err := client.FollowBuild(ctx, args[0], args[1], onLine)
		if errors.As(err, new(*skerry.BuildError)) {
			err = output.ShownError("the build failed")
		}
		return lines, err
	}
	return remote.SlowReport(cmd, run, output.Nothing)
}

func showBuildLine(out io.Writer) func(api.BuildLogLine) {
	return func(line api.BuildLogLine) {
		_, _ = fmt.Fprintln(out, output.Printable(line.Message)) // the build goes on regardless
	}
}
