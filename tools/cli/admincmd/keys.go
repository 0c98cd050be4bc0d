package admincmd

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/cmdline"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/remote"
)

func keysCommand() *cobra.Command {
	return cmdline.Parent("keys", "Create, list and revoke API keys",
		createKeyCommand(), listKeysCommand(), revokeKeyCommand())
}

func createKeyCommand() *cobra.Command {
	var newKey api.NewKey
	cmd := &cobra.Command{
		Use:   "create [NAME]",
		Short: "Make an API key and print it, this once",
		Args:  cobra.MaximumNArgs(1),
	}
	run := func(ctx context.Context, admin *skerry.Admin, args []string) (api.Key, error) {
		if len(args) > 0 {
			newKey.Name = args[0]
		}
		return admin.CreateKey(ctx, newKey)
	}
	show := func(t *output.Table, key api.Key) { t.Row(key.Secret) }
	cmd.Flags().StringVar(&newKey.Name, "name", "", "what the key is for")
	cmd.Flags().StringVar(&newKey.Tenant, "tenant", "",
		"whose key it is; a new tenant is made (default: your own, or \""+api.DefaultTenant+"\")")
	cmd.Flags().StringVar(&newKey.Scope, "scope", api.ScopeUser,
		"user, or admin: it also manages its tenant's keys, and reads its usage and audit log")
	return remote.AdminReport(cmd, run, show)
}

func listKeysCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List API keys"}
	run := func(ctx context.Context, admin *skerry.Admin, _ []string) ([]api.Key, error) { return admin.Keys(ctx) }
	show := func(t *output.Table, keys []api.Key) {
		t.Row("ID", "TENANT", "SCOPE", "NAME", "ENDS IN", "CREATED")
		for _, k := range keys {
			t.Row(k.ID, k.Tenant, k.Scope, k.Name, k.Hint, k.CreatedAt.Format(time.RFC3339))
		}
	}
	return remote.AdminReport(cmd, run, show)
}

func revokeKeyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "revoke ID|KEY",
		Short: "Revoke an API key",
		Args:  cobra.ExactArgs(1),
	}
	kill := cmd.Flags().Bool("kill-sandboxes", false,
		"also kill the sandboxes that it made, running or paused; otherwise their tokens stay valid")
	run := func(ctx context.Context, admin *skerry.Admin, args []string) (map[string]string, error) {
		if *kill {
			return map[string]string{"revoked": args[0]}, admin.RevokeKeyAndKill(ctx, args[0])
		}
		return map[string]string{"revoked": args[0]}, admin.RevokeKey(ctx, args[0])
	}
	show := func(t *output.Table, result map[string]string) { t.Row("revoked " + result["revoked"]) }
	return remote.AdminReport(cmd, run, show)
}
