package admincmd

import (
	"context"
	"net/http"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/cmdline"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/remote"
)

func templatesCommand() *cobra.Command {
	return cmdline.Parent("templates", "Set the sizes and pools of the templates that all tenants share",
		listTemplatesCommand(), setTemplateCommand())
}

func showTemplates(t *output.Table, templates []api.Template) {
	t.Row("TEMPLATE", "CPUS", "MEMORY MB", "DISK MB", "POOL", "PRELOAD")
	for _, x := range templates {
		t.Row(x.ID, x.CPUCount, x.MemoryMB, x.DiskSizeMB, x.PoolSize, x.PreloadInterpreter)
	}
}

func listTemplatesCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List templates"}
	run := func(ctx context.Context, admin *skerry.Admin, _ []string) ([]api.Template, error) {
		return admin.Templates(ctx)
	}
	return remote.AdminReport(cmd, run, showTemplates)
}

func setTemplateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set ID",
		Short: "Change a template's size or pool, or make one of the stock image",
		Args:  cobra.ExactArgs(1),
	}
	flags := cmd.Flags()
	from := flags.String("from", api.TemplateBase, "the template that a new one starts from")
	cpus := flags.Uint32("cpus", 0, "CPU limit")
	memory := flags.Uint32("memory-mb", 0, "memory limit")
	disk := flags.Uint32("disk-mb", 0, "size of the writable layer")
	pool := flags.Uint32("pool", 0, "warm sandboxes on each node (0 for a new template)")
	run := func(ctx context.Context, admin *skerry.Admin, args []string) (api.Template, error) {
		template, err := admin.Template(ctx, args[0])
		if skerry.StatusOf(err) == http.StatusNotFound {
			template, err = admin.Template(ctx, *from)
			template.ID = args[0]
			template.PoolSize = 0
		}
		if err != nil {
			return template, err
		}
		cmdline.IfGiven(flags, "cpus", &template.CPUCount, *cpus)
		cmdline.IfGiven(flags, "memory-mb", &template.MemoryMB, *memory)
		cmdline.IfGiven(flags, "disk-mb", &template.DiskSizeMB, *disk)
		cmdline.IfGiven(flags, "pool", &template.PoolSize, *pool)
		return admin.PutTemplate(ctx, template)
	}
	show := func(t *output.Table, template api.Template) { showTemplates(t, []api.Template{template}) }
	return remote.AdminReport(cmd, run, show)
}
