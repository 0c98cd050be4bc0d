package runtimes

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"skerry.dev/skerry/node/runtime/firecracker"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/tools/test/need"
)

// The scripts here stand in only for --version.
func TestUnusableBinaries(t *testing.T) {
	need.Built(t, lib.GVisor(), "build")
	s := suite{T: t}
	says := func(version string) string {
		path := filepath.Join(t.TempDir(), "program")
		s.check(os.WriteFile(path, []byte("#!/bin/sh\necho "+version+"\n"), 0o700))
		return path
	}
	for cause, pair := range map[string][2]string{
		"is not installed":   {filepath.Join(t.TempDir(), "missing"), says("Jailer v1.16.1")},
		"or later is needed": {says("Firecracker v1.9.1"), says("Jailer v1.9.1")},
		"is release 1.16.0,": {says("Firecracker v1.16.0"), says("Jailer v1.16.0")},
		"is 1.16.0":          {says("Firecracker v1.16.1"), says("Jailer v1.16.0")},
		"is not Jailer":      {says("Firecracker v1.16.1"), says("Firecracker v1.16.1")},
	} {
		cfg := Defaults()
		cfg.Firecracker, cfg.Jailer = pair[0], pair[1]
		choice, err := Choose(t.Context(), lib, cfg, t.TempDir())
		s.check(err)
		s.equal(choice.Runtime.Info().Name, nodepb.GVisor)
		s.contains(choice.Reason, cause)

		cfg.Name = nodepb.Firecracker
		_, err = Choose(t.Context(), lib, cfg, t.TempDir())
		s.contains(fmt.Sprint(err), cause)
		s.contains(err.Error(), firecracker.ReleasesURL)
	}
}
