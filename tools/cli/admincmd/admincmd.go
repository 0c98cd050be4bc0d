// Package admincmd has the operator's commands that need only a gateway and the admin key.
// They work on any operating system.
package admincmd

import "github.com/spf13/cobra"

// Deploy returns the top-level commands that say who belongs to a deployment.
func Deploy() []*cobra.Command { return []*cobra.Command{tokenCommand(), memberCommand()} }

// Operate returns the top-level commands for a deployment that runs.
func Operate() []*cobra.Command {
	return []*cobra.Command{
		statusCommand(), waitCommand(), regionCommand(), keysCommand(),
		tenantsCommand(), usageCommand(), auditCommand(), templatesCommand(),
	}
}

// UnderNode returns the commands that go under `skerry node`.
func UnderNode() []*cobra.Command {
	return []*cobra.Command{drainableNode.drainCommand(), drainableNode.undrainCommand()}
}

// UnderCredentials returns the commands that go under `skerry credentials`.
func UnderCredentials() []*cobra.Command { return []*cobra.Command{rotateCommand()} }
