package main

import (
	"github.com/spf13/cobra"

	"skerry.dev/skerry/tools/cli/admincmd"
	"skerry.dev/skerry/tools/ops/opscmd"
	"skerry.dev/skerry/tools/server/hostconfig"
	"skerry.dev/skerry/tools/server/servercmd"
)

// addHostCommands adds the commands that need Linux. Only this file imports the servers.
func addHostCommands(root *cobra.Command) {
	loader := hostconfig.Loader{DefaultFile: hostconfig.DefaultFile}
	add(root, groupServe, servercmd.Serve(admincmd.UnderNode()...)...)
	add(root, groupServe, opscmd.Serve()...)
	add(root, groupDeploy, servercmd.Deploy(loader, admincmd.UnderCredentials()...)...)
	add(root, groupDeploy, opscmd.Deploy()...)
	add(root, groupOperate, opscmd.Operate()...)
	loader.Attach(root)
}
