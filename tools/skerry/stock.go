package main

import (
	"context"
	"net/http"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

func templatesCommand() *cobra.Command {
	show := func(t *table, templates []api.Template) {
		t.row("TEMPLATE", "CPUS", "MEMORY MB", "DISK MB", "POOL", "PRELOAD")
		for _, x := range templates {
			t.row(x.ID, x.CPUCount, x.MemoryMB, x.DiskSizeMB, x.PoolSize, x.PreloadInterpreter)
		}
	}
	list := adminReport(&cobra.Command{Use: "list", Short: "List templates"},
		func(ctx context.Context, admin *skerry.Admin, _ []string) ([]api.Template, error) {
			return admin.Templates(ctx)
		}, show)

	set := &cobra.Command{Use: "set ID", Short: "Change a template's size or pool, or make one of the stock image", Args: cobra.ExactArgs(1)}
	flags := set.Flags()
	from := flags.String("from", api.TemplateBase, "the template that a new one starts from")
	cpus := flags.Uint32("cpus", 0, "CPU limit")
	memory := flags.Uint32("memory-mb", 0, "memory limit")
	disk := flags.Uint32("disk-mb", 0, "size of the writable layer")
	pool := flags.Uint32("pool", 0, "warm sandboxes on each node (0 for a new template)")
	adminReport(set, func(ctx context.Context, admin *skerry.Admin, args []string) (api.Template, error) {
		template, err := admin.Template(ctx, args[0])
		if skerry.StatusOf(err) == http.StatusNotFound {
			template, err = admin.Template(ctx, *from)
			template.ID, template.PoolSize = args[0], 0
		}
		if err != nil {
			return template, err
		}
		ifGiven(flags, "cpus", &template.CPUCount, *cpus)
		ifGiven(flags, "memory-mb", &template.MemoryMB, *memory)
		ifGiven(flags, "disk-mb", &template.DiskSizeMB, *disk)
		ifGiven(flags, "pool", &template.PoolSize, *pool)
		return admin.PutTemplate(ctx, template)
	}, func(t *table, template api.Template) { show(t, []api.Template{template}) })
	return parent("templates", "Set the sizes and pools of the templates that all tenants share", list, set)
}
