// Package usercmd has the commands of those who use sandboxes. They need only a gateway
// and an API key, and work on any operating system.
package usercmd

import "github.com/spf13/cobra"

// Commands returns the top-level ones.
func Commands() []*cobra.Command {
	return []*cobra.Command{
		runCommand(), sandboxCommand(), timelineCommand(), templateCommand(), volumeCommand(), mcpCommand(),
		endpointCommand(),
		forwardCommand(), sshCommand(), sshConfigCommand(), sshProxyCommand(),
		workCommand(),
		lifecycleEventsCommand(), webhooksCommand(),
	}
}
