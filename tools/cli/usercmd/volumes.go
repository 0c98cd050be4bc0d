package usercmd

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/cmdline"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/remote"
)

func volumeCommand() *cobra.Command {
	return cmdline.Parent("volume", "Keep files that outlive sandboxes",
		createVolumeCommand(), listVolumesCommand(), deleteVolumeCommand())
}

func showVolumes(t *output.Table, volumes []api.Volume) {
	t.Row("VOLUME", "NAME", "REGION", "NODE", "SIZE MB", "LOST WRITES AFTER")
	for _, v := range volumes {
		lost := "-"
		if v.Rewound != nil {
			lost = v.Rewound.To.Format(time.RFC3339)
		}
		t.Row(v.VolumeID, v.Name, v.Region, v.Node, v.SizeMB, lost)
	}
}

func showVolume(t *output.Table, v api.Volume) { showVolumes(t, []api.Volume{v}) }

func createVolumeCommand() *cobra.Command {
	var spec api.NewVolume
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Make an empty volume",
		Args:  cobra.ExactArgs(1),
	}
	cmd.Flags().StringVar(&spec.Region, "region", "", "where its files are kept (default: the nearest)")
	cmd.Flags().Int64Var(&spec.SizeMB, "size-mb", 0, "the most that it can hold (default 10240)")
	run := func(ctx context.Context, client *skerry.Client, args []string) (api.Volume, error) {
		spec.Name = args[0]
		v, err := client.CreateVolume(ctx, spec)
		if err != nil {
			return api.Volume{}, err
		}
		return v.Volume, nil
	}
	return remote.Report(cmd, run, showVolume)
}

func listVolumesCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List volumes"}
	run := func(ctx context.Context, client *skerry.Client, _ []string) ([]api.Volume, error) {
		return client.Volumes(ctx)
	}
	return remote.Report(cmd, run, showVolumes)
}

func deleteVolumeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete ID|NAME",
		Short: "Delete a volume and its files",
		Args:  cobra.ExactArgs(1),
	}
	run := func(ctx context.Context, client *skerry.Client, args []string) (api.Volume, error) {
		volumes, err := client.Volumes(ctx)
		if err != nil {
			return api.Volume{}, err
		}
		volumes = slices.DeleteFunc(volumes, func(v api.Volume) bool { return v.VolumeID != args[0] && v.Name != args[0] })
		if len(volumes) != 1 {
			return api.Volume{}, fmt.Errorf("%d volumes are named %q; take an ID from `skerry volume list`",
				len(volumes), args[0])
		}
		return volumes[0], client.DeleteVolume(ctx, volumes[0].VolumeID)
	}
	return remote.Report(cmd, run, showVolume)
}
