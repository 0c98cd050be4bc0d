package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/region/membership/identity"
	skerry "skerry.dev/skerry/sdk/go"
)

func credentialsCommand() *cobra.Command {
	var authorityDir string
	var id identity.ID
	issue := &cobra.Command{Use: "issue ROLE NAME", Short: "Issue a gateway's, scheduler's or node's credentials", Args: cobra.ExactArgs(2)}
	dir := issue.Flags().String("dir", "", "the process's `DIR`")
	issue.Flags().StringVar(&id.Region, "region", "", "the region of a scheduler or node")
	require(issue, "dir")
	issue.RunE = func(_ *cobra.Command, args []string) error {
		id.Role, id.Name = identity.Role(args[0]), args[1]
		if err := id.Check(); err != nil {
			return err
		}
		authority, err := identity.OpenAuthority(authorityDir)
		if err != nil {
			return err
		}
		return authority.Issue(id, identity.Dir(*dir))
	}

	adminKey := &cobra.Command{Use: "admin-key", Short: "Print the key for SKERRY_ADMIN_KEY", Args: cobra.NoArgs}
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
		cmd.Flags().StringVar(&authorityDir, "authority", "", "`DIR` of the deployment's certificate authority, made on first use")
		require(cmd, "authority")
	}
	return parent("credentials", "Issue what processes need to join a deployment, and replace its keys", issue, adminKey, rotateCommand())
}

func rotateCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "rotate", Short: "Replace the keys of secrets, tokens and gossip",
		Long: "Replace the keys that seal secrets, sign identity tokens, make sandboxes' and volumes' tokens, and encrypt gossip.\n" +
			"Nothing restarts, and no secret, sandbox or token is lost. Run it after removing a member that you do not trust."}
	var asked api.NewRotation
	cmd.Flags().BoolVar(&asked.RevokeTokens, "revoke-tokens", false,
		"also end the tokens of the old keys, so that clients have to connect again; for when a gateway or scheduler has been broken into")
	return adminReport(cmd, func(ctx context.Context, admin *skerry.Admin, _ []string) (api.Rotation, error) {
		return admin.RotateCredentials(ctx, asked)
	}, func(t *table, done api.Rotation) {
		t.row(fmt.Sprintf("The keys have been replaced, and are now of generation %d. Take a new backup.", done.Generation))
		if len(done.Behind) > 0 {
			t.row("These get them once they are back: " + strings.Join(done.Behind, ", "))
		}
		if done.SecretsLeft > 0 {
			t.row(fmt.Sprintf("%d secrets are still being sealed for the new key, and work meanwhile.", done.SecretsLeft))
		}
	})
}
