package main

import (
	"context"
	"runtime"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/release"
	"skerry.dev/skerry/tools/cli/output"
)

func versionCommand() *cobra.Command {
	type build struct {
		Version  string `json:"version"`
		Platform string `json:"platform"`
		Go       string `json:"go"`
	}
	cmd := &cobra.Command{Use: "version", Short: "Say which release this is"}
	run := func(context.Context, []string) (build, error) {
		return build{release.Version(), runtime.GOOS + "/" + runtime.GOARCH, runtime.Version()}, nil
	}
	show := func(t *output.Table, b build) { t.Row("skerry " + b.Version + " " + b.Platform + " " + b.Go) }
	return output.Report(cmd, run, show)
}
