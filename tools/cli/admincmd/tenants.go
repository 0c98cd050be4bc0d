package admincmd

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/cmdline"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/remote"
)

func showTenants(t *output.Table, tenants []api.Tenant) {
	t.Row("TENANT", "MAX SANDBOXES", "CPUS", "MEMORY MB", "STORED BYTES", "REQUESTS/S", "MICROVM ONLY", "REGIONS",
		"ALLOW OUT", "DENY OUT", "GPUS")
	for _, x := range tenants {
		gpus := fmt.Sprint(x.MaxGPUs)
		if x.NoGPUs {
			gpus = "barred"
		}
		t.Row(x.ID, x.MaxSandboxes, x.MaxCPUs, x.MaxMemoryMB, x.MaxStoredBytes, x.RequestsPerSecond, x.MicroVMOnly,
			strings.Join(x.Regions, ","), strings.Join(x.AllowOut, ","), strings.Join(x.DenyOut, ","), gpus)
	}
}

func tenantsCommand() *cobra.Command {
	return cmdline.Parent("tenants", "List tenants, and set their quotas and ceilings",
		listTenantsCommand(), setTenantCommand())
}

func listTenantsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List tenants"}
	run := func(ctx context.Context, admin *skerry.Admin, _ []string) ([]api.Tenant, error) {
		return admin.Tenants(ctx)
	}
	return remote.AdminReport(cmd, run, showTenants)
}

func setTenantCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set ID",
		Short: "Make a tenant, or change its settings; a limit of 0 means none",
		Args:  cobra.ExactArgs(1),
	}
	flags := cmd.Flags()
	var given api.Tenant
	flags.Uint32Var(&given.MaxSandboxes, "max-sandboxes", 0, "running sandboxes, in each region")
	flags.Uint32Var(&given.MaxCPUs, "max-cpus", 0, "their CPUs, in each region")
	flags.Uint64Var(&given.MaxMemoryMB, "max-memory-mb", 0, "their memory, in each region")
	flags.Uint32Var(&given.MaxGPUs, "max-gpus", 0, "their GPUs, in each region")
	flags.BoolVar(&given.NoGPUs, "no-gpus", false, "refuse its creates that ask for GPUs")
	flags.Uint64Var(&given.MaxStoredBytes, "max-stored-bytes", 0, "snapshots and paused sandboxes, in each region")
	flags.Uint32Var(&given.RequestsPerSecond, "requests-per-second", 0, "requests with its keys, at each gateway")
	flags.BoolVar(&given.MicroVMOnly, "microvm-only", false, "start its sandboxes only under Firecracker")
	flags.StringSliceVar(&given.Regions, "regions", nil,
		"the only regions for its sandboxes and their checkpoints; empty clears it")
	flags.StringSliceVar(&given.AllowOut, "allow-out", nil, "a ceiling for its sandboxes, as allowOut; empty clears it")
	flags.StringSliceVar(&given.DenyOut, "deny-out", nil, "the same, as denyOut")
	run := func(ctx context.Context, admin *skerry.Admin, args []string) (api.Tenant, error) {
		tenant := api.Tenant{ID: args[0]}
		tenants, err := admin.Tenants(ctx)
		if err != nil {
			return tenant, err
		}
		if i := slices.IndexFunc(tenants, func(t api.Tenant) bool { return t.ID == tenant.ID }); i >= 0 {
			tenant = tenants[i]
		}
		cmdline.IfGiven(flags, "max-sandboxes", &tenant.MaxSandboxes, given.MaxSandboxes)
		cmdline.IfGiven(flags, "max-cpus", &tenant.MaxCPUs, given.MaxCPUs)
		cmdline.IfGiven(flags, "max-memory-mb", &tenant.MaxMemoryMB, given.MaxMemoryMB)
		cmdline.IfGiven(flags, "max-gpus", &tenant.MaxGPUs, given.MaxGPUs)
		cmdline.IfGiven(flags, "no-gpus", &tenant.NoGPUs, given.NoGPUs)
		cmdline.IfGiven(flags, "max-stored-bytes", &tenant.MaxStoredBytes, given.MaxStoredBytes)
		cmdline.IfGiven(flags, "requests-per-second", &tenant.RequestsPerSecond, given.RequestsPerSecond)
		cmdline.IfGiven(flags, "microvm-only", &tenant.MicroVMOnly, given.MicroVMOnly)
		cmdline.IfGiven(flags, "regions", &tenant.Regions, given.Regions)
		cmdline.IfGiven(flags, "allow-out", &tenant.AllowOut, given.AllowOut)
		cmdline.IfGiven(flags, "deny-out", &tenant.DenyOut, given.DenyOut)
		return admin.PutTenant(ctx, tenant)
	}
	show := func(t *output.Table, tenant api.Tenant) { showTenants(t, []api.Tenant{tenant}) }
	return remote.AdminReport(cmd, run, show)
}

func usageCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "usage", Short: "Show what tenants have used, and hold now"}
	tenant := cmd.Flags().String("tenant", "", "only this one")
	run := func(ctx context.Context, admin *skerry.Admin, _ []string) ([]api.Usage, error) {
		usage, missing, err := admin.Usage(ctx, *tenant)
		if missing != "" {
			err = output.ShownError("these regions did not answer, and are left out: " + missing)
		}
		return usage, err
	}
	show := func(t *output.Table, usage []api.Usage) {
		t.Row("TENANT", "REGION", "CPU-SECONDS", "GIB-SECONDS", "SANDBOXES", "CPUS", "MEMORY MB", "STORED BYTES",
			"GPU-SECONDS", "GPUS")
		for _, u := range usage {
			t.Row(u.Tenant, u.Region, fmt.Sprintf("%.1f", u.CPUSeconds), fmt.Sprintf("%.1f", u.GiBSeconds), u.Sandboxes, u.CPUs,
				u.MemoryMB, u.StoredBytes, fmt.Sprintf("%.1f", u.GPUSeconds), u.GPUs)
		}
	}
	return remote.AdminReport(cmd, run, show)
}

func auditCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "audit", Short: "Print the end of the gateway's audit log, as JSON lines"}
	tenant := cmd.Flags().String("tenant", "", "only this one's")
	limit := cmd.Flags().Int("limit", 1000, "how many events")
	run := func(ctx context.Context, admin *skerry.Admin, _ []string) ([]api.AuditEvent, error) {
		return admin.Audit(ctx, *tenant, *limit)
	}
	show := func(t *output.Table, events []api.AuditEvent) {
		for _, event := range events {
			_ = json.NewEncoder(t).Encode(event) // Flush reports it
		}
	}
	return remote.AdminReport(cmd, run, show)
}
