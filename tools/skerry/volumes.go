package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/endpoints"
)

func volumeCommand() *cobra.Command {
	show := func(t *table, volumes []api.Volume) {
		t.row("VOLUME", "NAME", "REGION", "NODE", "SIZE MB", "LOST WRITES AFTER")
		for _, v := range volumes {
			lost := "-"
			if v.Rewound != nil {
				lost = v.Rewound.To.Format(time.RFC3339)
			}
			t.row(v.VolumeID, v.Name, v.Region, v.Node, v.SizeMB, lost)
		}
	}
	showOne := func(t *table, v api.Volume) { show(t, []api.Volume{v}) }

	var spec api.NewVolume
	create := &cobra.Command{Use: "create NAME", Short: "Make an empty volume", Args: cobra.ExactArgs(1)}
	create.Flags().StringVar(&spec.Region, "region", "", "where its files are kept (default: the nearest)")
	create.Flags().Int64Var(&spec.SizeMB, "size-mb", 0, "the most that it can hold (default 10240)")
	clientReport(create, endpoints.APIKeyVariable, func(ctx context.Context, client *skerry.Client, args []string) (api.Volume, error) {
		spec.Name = args[0]
		v, err := client.CreateVolume(ctx, spec)
		if err != nil {
			return api.Volume{}, err
		}
		return v.Volume, nil
	}, showOne)

	list := clientReport(&cobra.Command{Use: "list", Short: "List volumes"}, endpoints.APIKeyVariable,
		func(ctx context.Context, client *skerry.Client, _ []string) ([]api.Volume, error) {
			return client.Volumes(ctx)
		}, show)

	remove := clientReport(&cobra.Command{Use: "delete ID|NAME", Short: "Delete a volume and its files", Args: cobra.ExactArgs(1)}, endpoints.APIKeyVariable,
		func(ctx context.Context, client *skerry.Client, args []string) (api.Volume, error) {
			volumes, err := client.Volumes(ctx)
			if err != nil {
				return api.Volume{}, err
			}
			volumes = slices.DeleteFunc(volumes, func(v api.Volume) bool { return v.VolumeID != args[0] && v.Name != args[0] })
			if len(volumes) != 1 {
				return api.Volume{}, fmt.Errorf("%d volumes are named %q; take an ID from `skerry volume list`", len(volumes), args[0])
			}
			return volumes[0], client.DeleteVolume(ctx, volumes[0].VolumeID)
		}, showOne)
	return parent("volume", "Keep files that outlive sandboxes", create, list, remove)
}

// mountsFlag gathers NAME:PATH.
type mountsFlag []api.VolumeMount

func (f *mountsFlag) Type() string   { return "NAME:PATH" }
func (f *mountsFlag) String() string { return "" }

func (f *mountsFlag) Set(text string) error {
	name, path, ok := strings.Cut(text, ":")
	if !ok {
		return errors.New("it must be like NAME:/PATH")
	}
	*f = append(*f, api.VolumeMount{Name: name, Path: path})
	return nil
}
