package doctor

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"skerry.dev/skerry/node/host/network"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/tools/server/assets"
)

const (
	// imageBlockBytes is the size of a block in the images that builds make.
	imageBlockBytes = 4096

	// wantedMaps is what gVisor recommends. A guest's mappings are mappings on the host.
	wantedMaps = 4194304
	// wantedUserNamespaces allows for as many machines as a node has network slots. Each takes one.
	wantedUserNamespaces = network.MaxSlots
	// wantedTimerPeriod, in microseconds, is the tick of the fastest Linux guest. KVM's thread for
	// a guest's timer cannot be put in the VM's cgroup: in a jail, each VM's is named kvm-pit/1.
	wantedTimerPeriod = 1000
)

func (t *trial) pageSize(context.Context, assets.Dir) (string, error) {
	return checkPageSize(t.choice.Runtime.Info().Name, os.Getpagesize())
}

func checkPageSize(runtime string, bytes int) (string, error) {
	if runtime == nodepb.GVisor && bytes > imageBlockBytes {
		return "", fmt.Errorf("with pages of %d KiB, gVisor cannot read the image of any built template", bytes>>10)
	}
	return fmt.Sprintf("%d KiB", bytes>>10), nil
}

// settings never fails, since sandboxes run without what it advises.
func (t *trial) settings(context.Context, assets.Dir) (string, error) {
	advice := adviseOn(t.choice.Runtime.Info().Name, os.DirFS("/"))
	if len(advice) == 0 {
		return "nothing to advise", nil
	}
	return "advice: " + strings.Join(advice, "; "), nil
}

// adviseOn says what to change in a host's kernel. It passes over a setting that the kernel lacks.
func adviseOn(runtime string, root fs.FS) (advice []string) {
	read := func(name string) string {
		text, _ := fs.ReadFile(root, name)
		return strings.TrimSpace(string(text))
	}
	if runtime == nodepb.Firecracker {
		var major int
		_, _ = fmt.Sscanf(read("proc/sys/kernel/osrelease"), "%d", &major)
		splitting := read("sys/module/kvm/parameters/nx_huge_pages") // only x86 has it
		if major >= 6 && splitting != "" && splitting != "never" && !strings.Contains(read("proc/mounts"), "favordynmods") {
			advice = append(advice, "boot with cgroup_favordynmods=true, or each microVM may be slower to start")
		}
		const timer = "sys/module/kvm/parameters/min_timer_period_us"
		if period, err := strconv.Atoi(read(timer)); err == nil && period < wantedTimerPeriod {
			advice = append(advice, fmt.Sprintf("write %d to /%s, or a microVM's timer can wake a thread "+
				"outside its CPU limit every %d µs", wantedTimerPeriod, timer, period))
		}
		return advice
	}

	atLeast := func(setting string, wanted int, otherwise string) {
		if has, err := strconv.Atoi(read("proc/sys/" + strings.ReplaceAll(setting, ".", "/"))); err == nil && has < wanted {
			advice = append(advice, fmt.Sprintf("run `sysctl %s=%d`, or "+otherwise, setting, wanted, has))
		}
	}
	atLeast("vm.max_map_count", wantedMaps, "a sandbox can end at %d memory mappings")
	atLeast("user.max_user_namespaces", wantedUserNamespaces, "the node has at most %d sandboxes")
	const hugePages = "sys/kernel/mm/transparent_hugepage/shmem_enabled"
	if strings.Contains(read(hugePages), "[never]") {
		advice = append(advice, "for programs that fill much memory, write advise to /"+hugePages+
			", which makes them faster and idle sandboxes larger")
	}
	return advice
}
