package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

func keysCommand() *cobra.Command {
	var newKey api.NewKey
	create := adminReport(&cobra.Command{Use: "create [NAME]", Short: "Make an API key and print it, this once", Args: cobra.MaximumNArgs(1)},
		func(ctx context.Context, admin *skerry.Admin, args []string) (api.Key, error) {
			if len(args) > 0 {
				newKey.Name = args[0]
			}
			return admin.CreateKey(ctx, newKey)
		},
		func(t *table, key api.Key) { t.row(key.Secret) })
	create.Flags().StringVar(&newKey.Name, "name", "", "what the key is for")
	create.Flags().StringVar(&newKey.Tenant, "tenant", "", "whose key it is; a new tenant is made (default: your own, or \""+api.DefaultTenant+"\")")
	create.Flags().StringVar(&newKey.Scope, "scope", api.ScopeUser, "user, or admin: it also manages its tenant's keys, and reads its usage and audit log")

	list := adminReport(&cobra.Command{Use: "list", Short: "List API keys"},
		func(ctx context.Context, admin *skerry.Admin, _ []string) ([]api.Key, error) { return admin.Keys(ctx) },
		func(t *table, keys []api.Key) {
			t.row("ID", "TENANT", "SCOPE", "NAME", "ENDS IN", "CREATED")
			for _, k := range keys {
				t.row(k.ID, k.Tenant, k.Scope, k.Name, k.Hint, k.CreatedAt.Format(time.RFC3339))
			}
		})

	revoke := &cobra.Command{Use: "revoke ID|KEY", Short: "Revoke an API key", Args: cobra.ExactArgs(1)}
	kill := revoke.Flags().Bool("kill-sandboxes", false, "also kill the sandboxes that it made, running or paused; otherwise their tokens stay valid")
	adminReport(revoke,
		func(ctx context.Context, admin *skerry.Admin, args []string) (map[string]string, error) {
			if *kill {
				return map[string]string{"revoked": args[0]}, admin.RevokeKeyAndKill(ctx, args[0])
			}
			return map[string]string{"revoked": args[0]}, admin.RevokeKey(ctx, args[0])
		},
		func(t *table, result map[string]string) { t.row("revoked " + result["revoked"]) })
	return parent("keys", "Create, list and revoke API keys", create, list, revoke)
}

func showTenants(t *table, tenants []api.Tenant) {
	t.row("TENANT", "MAX SANDBOXES", "CPUS", "MEMORY MB", "STORED BYTES", "REQUESTS/S", "MICROVM ONLY", "REGIONS", "ALLOW OUT", "DENY OUT")
	for _, x := range tenants {
		t.row(x.ID, x.MaxSandboxes, x.MaxCPUs, x.MaxMemoryMB, x.MaxStoredBytes, x.RequestsPerSecond, x.MicroVMOnly,
			strings.Join(x.Regions, ","), strings.Join(x.AllowOut, ","), strings.Join(x.DenyOut, ","))
	}
}

func tenantsCommand() *cobra.Command {
	list := adminReport(&cobra.Command{Use: "list", Short: "List tenants"},
		func(ctx context.Context, admin *skerry.Admin, _ []string) ([]api.Tenant, error) {
			return admin.Tenants(ctx)
		}, showTenants)

	set := &cobra.Command{Use: "set ID", Short: "Make a tenant, or change its settings; a limit of 0 means none", Args: cobra.ExactArgs(1)}
	flags := set.Flags()
	var given api.Tenant
	flags.Uint32Var(&given.MaxSandboxes, "max-sandboxes", 0, "running sandboxes, in each region")
	flags.Uint32Var(&given.MaxCPUs, "max-cpus", 0, "their CPUs, in each region")
	flags.Uint64Var(&given.MaxMemoryMB, "max-memory-mb", 0, "their memory, in each region")
	flags.Uint64Var(&given.MaxStoredBytes, "max-stored-bytes", 0, "snapshots and paused sandboxes, in each region")
	flags.Uint32Var(&given.RequestsPerSecond, "requests-per-second", 0, "requests with its keys, at each gateway")
	flags.BoolVar(&given.MicroVMOnly, "microvm-only", false, "start its sandboxes only under Firecracker")
	flags.StringSliceVar(&given.Regions, "regions", nil, "the only regions for its sandboxes and their checkpoints; empty clears it")
	flags.StringSliceVar(&given.AllowOut, "allow-out", nil, "a ceiling for its sandboxes, as allowOut; empty clears it")
	flags.StringSliceVar(&given.DenyOut, "deny-out", nil, "the same, as denyOut")
	adminReport(set, func(ctx context.Context, admin *skerry.Admin, args []string) (api.Tenant, error) {
		tenant := api.Tenant{ID: args[0]}
		tenants, err := admin.Tenants(ctx)
		if err != nil {
			return tenant, err
		}
		if i := slices.IndexFunc(tenants, func(t api.Tenant) bool { return t.ID == tenant.ID }); i >= 0 {
			tenant = tenants[i]
		}
		ifGiven(flags, "max-sandboxes", &tenant.MaxSandboxes, given.MaxSandboxes)
		ifGiven(flags, "max-cpus", &tenant.MaxCPUs, given.MaxCPUs)
		ifGiven(flags, "max-memory-mb", &tenant.MaxMemoryMB, given.MaxMemoryMB)
		ifGiven(flags, "max-stored-bytes", &tenant.MaxStoredBytes, given.MaxStoredBytes)
		ifGiven(flags, "requests-per-second", &tenant.RequestsPerSecond, given.RequestsPerSecond)
		ifGiven(flags, "microvm-only", &tenant.MicroVMOnly, given.MicroVMOnly)
		ifGiven(flags, "regions", &tenant.Regions, given.Regions)
		ifGiven(flags, "allow-out", &tenant.AllowOut, given.AllowOut)
		ifGiven(flags, "deny-out", &tenant.DenyOut, given.DenyOut)
		return admin.PutTenant(ctx, tenant)
	}, func(t *table, tenant api.Tenant) { showTenants(t, []api.Tenant{tenant}) })
	return parent("tenants", "List tenants, and set their quotas and ceilings", list, set)
}

func usageCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "usage", Short: "Show what tenants have used, and hold now"}
	tenant := cmd.Flags().String("tenant", "", "only this one")
	return adminReport(cmd,
		func(ctx context.Context, admin *skerry.Admin, _ []string) ([]api.Usage, error) {
			usage, missing, err := admin.Usage(ctx, *tenant)
			if missing != "" {
				err = errShown("these regions did not answer, and are left out: " + missing)
			}
			return usage, err
		},
		func(t *table, usage []api.Usage) {
			t.row("TENANT", "REGION", "CPU-SECONDS", "GIB-SECONDS", "SANDBOXES", "CPUS", "MEMORY MB", "STORED BYTES")
			for _, u := range usage {
				t.row(u.Tenant, u.Region, fmt.Sprintf("%.1f", u.CPUSeconds), fmt.Sprintf("%.1f", u.GiBSeconds), u.Sandboxes, u.CPUs, u.MemoryMB, u.StoredBytes)
			}
		})
}

func auditCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "audit", Short: "Print the end of the gateway's audit log, as JSON lines"}
	tenant := cmd.Flags().String("tenant", "", "only this one's")
	limit := cmd.Flags().Int("limit", 1000, "how many events")
	return adminReport(cmd,
		func(ctx context.Context, admin *skerry.Admin, _ []string) ([]api.AuditEvent, error) {
			return admin.Audit(ctx, *tenant, *limit)
		},
		func(t *table, events []api.AuditEvent) {
			for _, event := range events {
				_ = json.NewEncoder(t).Encode(event) // Flush reports it
			}
		})
}
