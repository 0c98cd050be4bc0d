package main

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
	"skerry.dev/skerry/tools/cli/endpoints"
)

func templateCommand() *cobra.Command {
	list := clientReport(&cobra.Command{Use: "list", Short: "List your templates, and the operator's"}, endpoints.APIKeyVariable,
		func(ctx context.Context, client *skerry.Client, _ []string) ([]api.TemplateInfo, error) {
			return client.UsableTemplates(ctx)
		},
		func(t *table, templates []api.TemplateInfo) {
			t.row("TEMPLATE", "OWNER", "STATUS", "CPUS", "MEMORY MB", "DISK MB", "POOL", "IMAGE MB")
			for _, x := range templates {
				owner, image := "you", any(x.ImageMB)
				if x.IsDefault {
					owner, image = "operator", "-"
				}
				t.row(x.TemplateID, owner, x.BuildStatus, x.CPUCount, x.MemoryMB, x.DiskSizeMB, x.PoolSize, image)
			}
		})
	builds := clientReport(&cobra.Command{Use: "builds NAME", Short: "List a template's builds, with their tags", Args: cobra.ExactArgs(1)}, endpoints.APIKeyVariable,
		func(ctx context.Context, client *skerry.Client, args []string) ([]api.Build, error) {
			template, err := client.TemplateBuilds(ctx, args[0])
			return template.Builds, err
		},
		func(t *table, builds []api.Build) {
			t.row("BUILD", "REQUESTED", "STATUS", "TAGS")
			for _, b := range builds {
				t.row(b.BuildID, b.CreatedAt.Format(time.RFC3339), b.Status, strings.Join(b.Tags, ","))
			}
		})
	tag := clientReport(&cobra.Command{Use: "tag NAME[:TAG|:BUILD] TAG...", Short: "Give tags to a build", Args: cobra.MinimumNArgs(2)}, endpoints.APIKeyVariable,
		func(ctx context.Context, client *skerry.Client, args []string) (api.AssignedTags, error) {
			return client.TagTemplate(ctx, args[0], args[1:]...)
		},
		func(t *table, assigned api.AssignedTags) { t.row(assigned.BuildID, strings.Join(assigned.Tags, ",")) })
	untag := clientReport(&cobra.Command{Use: "untag NAME TAG...", Short: "Remove tags", Args: cobra.MinimumNArgs(2)}, endpoints.APIKeyVariable,
		func(ctx context.Context, client *skerry.Client, args []string) ([]string, error) {
			return args[1:], client.UntagTemplate(ctx, args[0], args[1:]...)
		}, func(*table, []string) {})
	remove := clientReport(&cobra.Command{Use: "delete NAME", Short: "Delete a template; its sandboxes and their snapshots stay", Args: cobra.ExactArgs(1)}, endpoints.APIKeyVariable,
		func(ctx context.Context, client *skerry.Client, args []string) ([]string, error) {
			return args, client.DeleteTemplate(ctx, args[0])
		}, func(*table, []string) {})
	return parent("template", "Build and manage your own templates", buildCommand(), list, builds, buildLogsCommand(), tag, untag, remove)
}

func buildLogsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "logs NAME [BUILD]", Short: "Follow a build's log; by default the last one's", Args: cobra.RangeArgs(1, 2)}
	return slowReport(cmd, func(ctx context.Context, client *skerry.Client, args []string) (lines []api.BuildLogLine, _ error) {
		if len(args) == 1 {
			template, err := client.TemplateBuilds(ctx, args[0])
			if err != nil {
				return nil, err
			}
			args = append(args, template.Builds[0].BuildID)
		}
		onLine := showBuildLine(cmd.OutOrStdout())
		if asJSON, _ := cmd.Flags().GetBool("json"); asJSON {
			onLine = func(line api.BuildLogLine) { lines = append(lines, line) }
		}
		err := client.FollowBuild(ctx, args[0], args[1], onLine)
		if errors.As(err, new(*skerry.BuildError)) {
			err = errShown("the build failed")
		}
		return lines, err
	}, func(*table, []api.BuildLogLine) {})
}

func showBuildLine(out io.Writer) func(api.BuildLogLine) {
	return func(line api.BuildLogLine) { _, _ = fmt.Fprintln(out, printable(line.Message)) } // the build goes on regardless
}
