// Precompute works out, when gVisor is built, what each of its restores would otherwise
// compute anew. It writes the sentry's seccomp filters as Go source to the file that it is
// given, and prints the fingerprint of the sentry's saved types.
package main

import (
	"fmt"
	"log"
	"os"
	"strings"

	"gvisor.dev/gvisor/pkg/state"
	"gvisor.dev/gvisor/runsc/boot/filter/config"
	_ "gvisor.dev/gvisor/runsc/cli/sentrycli" // registers the same types as the sentry does
)

const source = `package filter

import "gvisor.dev/gvisor/pkg/seccomp/precompiledseccomp"

const PrecompilationDisabledAtBuildTime = false

func ListPrecompiled() []string { return %#v }

func GetPrecompiled(name string) (precompiledseccomp.Program, bool) {
	switch name {
%s	}
	return precompiledseccomp.Program{}, false
}
`

// isUnused reports whether a filter is for flags that a node never passes. A sentry compiles
// its own if it finds none.
func isUnused(opt config.Options) bool {
	return !strings.Contains(opt.Platform.ConfigKey(), "systrap") || opt.HostNetwork || opt.NVProxy || opt.TPUProxy || opt.RDMAProxy
}

func main() {
	programs, err := config.PrecompiledProgramsExcept(isUnused)
	if err != nil {
		log.Fatal(err)
	}
	var names []string
	var cases strings.Builder
	for _, program := range programs {
		names = append(names, program.Name)
		cases.WriteString(program.SwitchCase("precompiledseccomp"))
	}
	if err := os.WriteFile(os.Args[1], fmt.Appendf(nil, source, names, &cases), 0o644); err != nil {
		log.Fatal(err)
	}
	fmt.Println(state.SchemaFingerprint())
}
