package usercmd

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/endpoints"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/remote"
)

// completionTimeout is how long a shell may stand still.
const completionTimeout = 3 * time.Second

// completeSandboxes completes the first argument. state may be empty.
func completeSandboxes(state string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return sandboxesLike(cmd, state, prefix, ""), cobra.ShellCompDirectiveNoFileComp
	}
}

// completeManySandboxes completes every argument, with those that are not named yet.
func completeManySandboxes(
	cmd *cobra.Command, args []string, prefix string,
) ([]cobra.Completion, cobra.ShellCompDirective) {
	return slices.DeleteFunc(sandboxesLike(cmd, "", prefix, ""), func(c cobra.Completion) bool {
		id, _, _ := strings.Cut(c, "\t")
		return slices.Contains(args, id)
	}), cobra.ShellCompDirectiveNoFileComp
}

// sandboxesLike returns the IDs and names that have the prefix, with the suffix.
func sandboxesLike(cmd *cobra.Command, state, prefix, suffix string) (found []cobra.Completion) {
	askBriefly(cmd, func(ctx context.Context, client *skerry.Client) {
		for s, err := range client.Sandboxes(ctx, skerry.ListOptions{State: state}) {
			for _, text := range []string{s.SandboxID, s.Metadata[api.MetadataName]} {
				if err == nil && text != "" && strings.HasPrefix(text, prefix) {
					found = append(found, cobra.CompletionWithDesc(text+suffix, output.OneLine(s.TemplateID+", "+s.State)))
				}
			}
		}
	})
	return found
}

func completeTemplates(
	cmd *cobra.Command, _ []string, _ string,
) (names []cobra.Completion, _ cobra.ShellCompDirective) {
	askBriefly(cmd, func(ctx context.Context, client *skerry.Client) {
		templates, _ := client.UsableTemplates(ctx)
		for _, template := range templates {
			names = append(names, template.Aliases...)
		}
	})
	return names, cobra.ShellCompDirectiveNoFileComp
}

// askBriefly is for completions, where a failure only gives fewer.
func askBriefly(cmd *cobra.Command, ask func(context.Context, *skerry.Client)) {
	if client, err := remote.Client(cmd, endpoints.APIKeyVariable); err == nil {
		defer client.Close()
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		ask(ctx, client)
	}
}
