package main

import (
	"os"
	"testing"
)

// The processes of skerry dev must not pick up the settings of a real deployment on the same host.
func TestOnlyRolesTakeTheHostsSettings(t *testing.T) {
	t.Setenv("SKERRY_CONFIG", os.DevNull)
	t.Setenv("SKERRY_RESERVE_MB", "1")
	for name, want := range map[string]string{"node": "1", "serve": "1", "dev": "32"} {
		cmd, _, err := rootCommand().Find([]string{name})
		if err == nil && cmd.PreRunE != nil {
			err = cmd.PreRunE(cmd, nil)
		}
		if err != nil {
			t.Fatal(err)
		}
		if got := cmd.Flag("reserve-mb").Value.String(); got != want {
			t.Errorf("%s has --reserve-mb %s, want %s", name, got, want)
		}
	}
}
