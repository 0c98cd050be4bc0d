// Package release says which release of Skerry a binary is.
package release

import (
	"runtime/debug"
	"strings"
	"sync"
)

// stamp is set by the linker; see the Makefile.
var stamp string

// Version returns a semantic version without the "v", such as 0.1.0, or
// 0.1.0-dev.412.g34a8115 between releases. It is for people: compatibility goes
// by the versions of formats and protocols.
func Version() string { return version() }

var version = sync.OnceValue(func() string {
	if stamp != "" {
		return stamp
	}
	if build, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(build.Main.Version, "v") {
		return build.Main.Version[1:]
	}
	return "0.0.0-unknown"
})
