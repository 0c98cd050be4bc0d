package main

import (
	"context"
	"runtime"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/release"
)

func versionCommand() *cobra.Command {
	type build struct {
		Version  string `json:"version"`
		Platform string `json:"platform"`
		Go       string `json:"go"`
	}
	return report(&cobra.Command{Use: "version", Short: "Say which release this is"},
		func(context.Context, []string) (build, error) {
			return build{release.Version(), runtime.GOOS + "/" + runtime.GOARCH, runtime.Version()}, nil
		},
		func(t *table, b build) { t.row("skerry " + b.Version + " " + b.Platform + " " + b.Go) })
}
