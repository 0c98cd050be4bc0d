package usercmd

import (
	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/tools/cli/endpoints"
	"skerry.dev/skerry/tools/cli/mcptools"
	"skerry.dev/skerry/tools/cli/remote"
)

func mcpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Give an agent sandboxes, over MCP on stdio",
		Args:  cobra.NoArgs,
		Long: "Serve the Model Context Protocol on stdin and stdout. The flags describe the agent's sandboxes,\n" +
			"which end when this command does. A gateway has the same tools at /mcp.",
	}
	options := createFlags(cmd)
	// An agent cannot know beforehand that it will want to undo a step.
	timeline := cmd.Flags().Lookup("timeline")
	timeline.DefValue = "true"
	cobra.CheckErr(timeline.Value.Set(timeline.DefValue))
	idle := cmd.Flags().Duration("idle", mcptools.DefaultIdle, "how long they outlive this command if it is killed")
	remote.AddEndpointFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		url, key, err := remote.Key(cmd, endpoints.APIKeyVariable)
		if err != nil {
			return err
		}
		create := options()
		create.Timeout = *idle
		// A name is for the default sandbox alone.
		create.Name = create.Metadata[api.MetadataName]
		delete(create.Metadata, api.MetadataName)
		return mcptools.ServeStdio(cmd.Context(), url, key, create)
	}
	return cmd
}
