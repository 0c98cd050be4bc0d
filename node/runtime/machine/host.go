package machine

import (
	"crypto/sha256"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"sync"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// HostKernel returns the release of the host's kernel.
func HostKernel() string {
	var name unix.Utsname
	_ = unix.Uname(&name) // cannot fail
	return unix.ByteSliceToString(name.Release[:])
}

// HostCPU names the host's processor and its features. A guest chooses its code
// by those once, so its snapshot may not run on any other.
var HostCPU = sync.OnceValue(func() string {
	fs, _ := procfs.NewDefaultFS()
	cpus, err := fs.CPUInfo()
	if err != nil || len(cpus) == 0 {
		return runtime.GOARCH
	}
	cpu := cpus[0]
	// Only what user code can choose by. Other flags come and go with the host's
	// kernel and its mitigations.
	features := slices.DeleteFunc(slices.Sorted(slices.Values(cpu.Flags)), func(flag string) bool {
		return runtime.GOARCH == "amd64" && !instructionSet.MatchString(flag)
	})
	return fmt.Sprintf("%s-%s-%s-%.4x", cpu.VendorID, cpu.CPUFamily, cpu.Model, sha256.Sum256(fmt.Append(nil, features)))
})

var instructionSet = regexp.MustCompile(
	`^(s?sse|avx|amx|bmi|fma|f16c|adx|v?aes|v?pclmul|sha|gfni|xsave|rdrand|rdseed|movbe|popcnt|pku|rtm)`,
)

// DescribeFiles returns a name that changes with the files' contents, without
// reading them. A missing file is left for its reader to report.
func DescribeFiles(paths []string) string {
	sum := sha256.New()
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			fmt.Fprintln(sum, info.Name(), info.Size(), info.ModTime().UnixNano())
		}
	}
	return fmt.Sprintf("%.10x", sum.Sum(nil))
}
