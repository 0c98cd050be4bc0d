package main

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

func statusCommand() *cobra.Command {
	return adminReport(&cobra.Command{Use: "status", Short: "Show regions, leaders and nodes"},
		func(ctx context.Context, admin *skerry.Client, _ []string) ([]api.RegionStatus, error) {
			return admin.Status(ctx)
		},
		func(t *table, regions []api.RegionStatus) {
			t.row("REGION", "HEALTHY", "LEADER", "PROBLEM")
			for _, r := range regions {
				t.row(r.Name, r.Healthy, r.Leader, r.Problem)
			}
			t.row()
			t.row("NODE", "REACHABLE", "RUNTIME", "SANDBOXES", "FROZEN", "FREE MB", "FREE CPUS", "WARM")
			for _, r := range regions {
				for _, n := range r.Nodes {
					var warm []string
					for _, template := range slices.Sorted(maps.Keys(n.Warm)) {
						warm = append(warm, fmt.Sprintf("%s=%d", template, n.Warm[template]))
					}
					for _, template := range slices.Sorted(maps.Keys(n.Problems)) {
						warm = append(warm, fmt.Sprintf("%s failed (%s)", template, n.Problems[template]))
					}
					if n.Refused != "" {
						warm = []string{"refused (" + n.Refused + ")"}
					}
					t.row(n.Name, n.Reachable, n.Runtime, n.Sandboxes, n.Frozen, fmt.Sprintf("%d of %d", n.FreeMemoryMB, n.MemoryMB),
						fmt.Sprintf("%.1f of %.0f", n.FreeCPUs, n.CPUs), strings.Join(warm, " "))
				}
			}
		})
}

func keysCommand() *cobra.Command {
	var newKey api.NewKey
	create := adminReport(&cobra.Command{Use: "create [NAME]", Short: "Make an API key and print it, this once", Args: cobra.MaximumNArgs(1)},
		func(ctx context.Context, admin *skerry.Client, args []string) (api.Key, error) {
			if len(args) > 0 {
				newKey.Name = args[0]
			}
			return admin.CreateKey(ctx, newKey)
		},
		func(t *table, key api.Key) { t.row(key.Secret) })
	create.Flags().StringVar(&newKey.Name, "name", "", "what the key is for")
	create.Flags().StringVar(&newKey.Tenant, "tenant", api.DefaultTenant, "whose key it is; a new tenant is made")

	list := adminReport(&cobra.Command{Use: "list", Short: "List API keys"},
		func(ctx context.Context, admin *skerry.Client, _ []string) ([]api.Key, error) { return admin.Keys(ctx) },
		func(t *table, keys []api.Key) {
			t.row("ID", "TENANT", "NAME", "ENDS IN", "CREATED")
			for _, k := range keys {
				t.row(k.ID, k.Tenant, k.Name, k.Hint, k.CreatedAt.Format(time.RFC3339))
			}
		})

	revoke := adminReport(&cobra.Command{Use: "revoke ID|KEY", Short: "Revoke an API key; its sandboxes keep running", Args: cobra.ExactArgs(1)},
		func(ctx context.Context, admin *skerry.Client, args []string) (map[string]string, error) {
			return map[string]string{"revoked": args[0]}, admin.RevokeKey(ctx, args[0])
		},
		func(t *table, result map[string]string) { t.row("revoked " + result["revoked"]) })
	return parent("keys", "Create, list and revoke API keys", create, list, revoke)
}

func tenantsCommand() *cobra.Command {
	show := func(t *table, tenants []api.Tenant) {
		t.row("TENANT", "MAX SANDBOXES", "MICROVM ONLY")
		for _, tenant := range tenants {
			t.row(tenant.ID, tenant.MaxSandboxes, tenant.MicroVMOnly)
		}
	}
	list := adminReport(&cobra.Command{Use: "list", Short: "List tenants"},
		func(ctx context.Context, admin *skerry.Client, _ []string) ([]api.Tenant, error) {
			return admin.Tenants(ctx)
		}, show)

	set := &cobra.Command{Use: "set ID", Short: "Make a tenant, or change its settings", Args: cobra.ExactArgs(1)}
	quota := set.Flags().Uint32("max-sandboxes", 0, "in each region; 0 means no limit")
	microVMOnly := set.Flags().Bool("microvm-only", false, "start its sandboxes only under Firecracker")
	adminReport(set, func(ctx context.Context, admin *skerry.Client, args []string) (api.Tenant, error) {
		tenant := api.Tenant{ID: args[0]}
		tenants, err := admin.Tenants(ctx)
		if err != nil {
			return tenant, err
		} else if i := slices.IndexFunc(tenants, func(t api.Tenant) bool { return t.ID == tenant.ID }); i >= 0 {
			tenant = tenants[i]
		}
		if set.Flags().Changed("max-sandboxes") {
			tenant.MaxSandboxes = *quota
		}
		if set.Flags().Changed("microvm-only") {
			tenant.MicroVMOnly = *microVMOnly
		}
		return admin.PutTenant(ctx, tenant)
	}, func(t *table, tenant api.Tenant) { show(t, []api.Tenant{tenant}) })
	return parent("tenants", "List tenants and change their settings", list, set)
}

func templatesCommand() *cobra.Command {
	show := func(t *table, templates []api.Template) {
		t.row("TEMPLATE", "CPUS", "MEMORY MB", "DISK MB", "POOL", "PRELOAD")
		for _, x := range templates {
			t.row(x.ID, x.CPUCount, x.MemoryMB, x.DiskSizeMB, x.PoolSize, x.PreloadInterpreter)
		}
	}
	list := adminReport(&cobra.Command{Use: "list", Short: "List templates"},
		func(ctx context.Context, admin *skerry.Client, _ []string) ([]api.Template, error) {
			return admin.Templates(ctx)
		}, show)

	set := &cobra.Command{Use: "set ID", Short: "Change a template's size or pool, or make one of the stock image", Args: cobra.ExactArgs(1)}
	flags := set.Flags()
	from := flags.String("from", api.TemplateBase, "the template that a new one starts from")
	cpus := flags.Uint32("cpus", 0, "CPU limit")
	memory := flags.Uint32("memory-mb", 0, "memory limit")
	disk := flags.Uint32("disk-mb", 0, "size of the writable layer")
	pool := flags.Uint32("pool", 0, "warm sandboxes on each node (0 for a new template)")
	adminReport(set, func(ctx context.Context, admin *skerry.Client, args []string) (api.Template, error) {
		template, err := admin.Template(ctx, args[0])
		if skerry.StatusOf(err) == http.StatusNotFound {
			template, err = admin.Template(ctx, *from)
			template.ID, template.PoolSize = args[0], 0
		}
		if err != nil {
			return template, err
		}
		change := func(flag string, field, value *uint32) {
			if flags.Changed(flag) {
				*field = *value
			}
		}
		change("cpus", &template.CPUCount, cpus)
		change("memory-mb", &template.MemoryMB, memory)
		change("disk-mb", &template.DiskSizeMB, disk)
		change("pool", &template.PoolSize, pool)
		return admin.PutTemplate(ctx, template)
	}, func(t *table, template api.Template) { show(t, []api.Template{template}) })
	return parent("templates", "List templates and set their sizes and pools", list, set)
}
