//go:build !linux

package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/tools/cli/admincmd"
	"skerry.dev/skerry/tools/cli/cmdline"
)

// addHostCommands adds what is left of `node` and `credentials` without Linux. The other
// commands of a host only say what they need.
func addHostCommands(root *cobra.Command) {
	add(root, groupServe, cmdline.Parent("node", "Drain a node; running one needs Linux", admincmd.UnderNode()...))
	credentials := cmdline.Parent("credentials", "Replace a deployment's keys; issuing them needs Linux")
	credentials.AddCommand(admincmd.UnderCredentials()...)
	add(root, groupDeploy, credentials)
	for _, name := range []string{
		"backup", "bench", "config", "dev", "doctor", "drill", "gateway", "init",
		"join", "recover", "restore", "scheduler", "serve", "setup", "store",
	} {
		root.AddCommand(&cobra.Command{
			Use:                name,
			Hidden:             true,
			DisableFlagParsing: true,
			RunE: func(*cobra.Command, []string) error {
				return fmt.Errorf("`skerry %s` needs Linux; run it on one of the deployment's hosts", name)
			},
		})
	}
}
