// Package opscmd has the commands of the tools in its sibling packages. They work on a
// host's processes or on the servers' own formats, and so need Linux.
package opscmd

import "github.com/spf13/cobra"

// Serve returns the top-level command that runs a whole deployment on one host.
func Serve() []*cobra.Command { return []*cobra.Command{devCommand()} }

// Deploy returns the top-level command that fetches and builds what a host needs.
func Deploy() []*cobra.Command { return []*cobra.Command{setupCommand()} }

// Operate returns the top-level commands for drills, backups, restores and measurements.
func Operate() []*cobra.Command {
	return []*cobra.Command{
		drillCommand(), backupCommand(), restoreCommand(), recoverCommand(), storeCommand(), benchCommand(),
	}
}
