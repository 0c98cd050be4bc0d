package servercmd

import (
	"fmt"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/tools/cli/cmdline"
)

func credentialsCommand() *cobra.Command {
	var authorityDir string
	var id identity.ID
	issue := &cobra.Command{
		Use:   "issue ROLE NAME",
		Short: "Issue a gateway's, scheduler's or node's credentials",
		Args:  cobra.ExactArgs(2),
	}
	dir := issue.Flags().String("dir", "", "the process's `DIR`")
	issue.Flags().StringVar(&id.Region, "region", "", "the region of a scheduler or node")
	cmdline.Require(issue, "dir")
	issue.RunE = func(_ *cobra.Command, args []string) error {
		id.Role = identity.Role(args[0])
		id.Name = args[1]
		if err := id.Check(); err != nil {
			return err
		}
		authority, err := identity.OpenAuthority(authorityDir)
		if err != nil {
			return err
		}
		return authority.Issue(id, identity.Dir(*dir))
	}

	adminKey := &cobra.Command{
		Use:   "admin-key",
		Short: "Print the key for SKERRY_ADMIN_KEY",
		Args:  cobra.NoArgs,
	}
	adminKey.RunE = func(cmd *cobra.Command, _ []string) error {
		authority, err := identity.OpenAuthority(authorityDir)
		if err != nil {
			return err
		}
		key, err := authority.AdminKey()
		if err == nil {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), key)
		}
		return err
	}

	for _, cmd := range []*cobra.Command{issue, adminKey} {
		cmd.Flags().StringVar(&authorityDir, "authority", "",
			"`DIR` of the deployment's certificate authority, made on first use")
		cmdline.Require(cmd, "authority")
	}
	return cmdline.Parent("credentials", "Issue what processes need to join a deployment, and replace its keys",
		issue, adminKey)
}
