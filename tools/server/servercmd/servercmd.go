// Package servercmd has the commands that give a Linux host its roles, check it and run them.
package servercmd

import (
	"github.com/spf13/cobra"

	"skerry.dev/skerry/node/host/userns"
	"skerry.dev/skerry/tools/server/hostconfig"
)

// An ordinary user's commands start this program again, and that has to be seen to before any flag is read.
func init() { userns.Init() }

// Serve returns the top-level commands that run roles. underNode go under `skerry node`.
func Serve(underNode ...*cobra.Command) []*cobra.Command {
	node := nodeCommand()
	node.AddCommand(underNode...)
	return []*cobra.Command{serveCommand(), gatewayCommand(), schedulerCommand(), node}
}

// Deploy returns the top-level commands that prepare and check a host. underCredentials go
// under `skerry credentials`.
func Deploy(loader hostconfig.Loader, underCredentials ...*cobra.Command) []*cobra.Command {
	credentials := credentialsCommand()
	credentials.AddCommand(underCredentials...)
	return []*cobra.Command{doctorCommand(), initCommand(), joinCommand(), configCommand(loader), credentials}
}
