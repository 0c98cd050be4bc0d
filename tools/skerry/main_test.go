package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/tools/cli/cmdline"
)

func TestRegionFlagsAreCaseBlind(t *testing.T) {
	count := 0
	cmdline.Walk(rootCommand(), func(cmd *cobra.Command) {
		if flag := cmd.Flags().Lookup("region"); flag != nil && flag.Value.Type() != "bool" {
			count++
			err := flag.Value.Set(" Fra")
			isFolded := strings.Trim(flag.Value.String(), "[]") == "fra"
			if err != nil || !isFolded || strings.Contains(cmd.UsageString(), `(default "")`) {
				t.Errorf("%s has --region %q", cmd.CommandPath(), flag.Value)
			}
		}
	})
	if count == 0 {
		t.Error("no command has --region")
	}
}
