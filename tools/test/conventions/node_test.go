package conventions

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// nodeAgentPackages make up the agent. Each may import only those before it.
var nodeAgentPackages = []string{
	"node/reply", "node/sandboxes", "node/jobs", "node/transfer",
	"node/starter", "node/capture", "node/capacity", "node/proxy",
}

// nodeImportBans names folders, each with all that is below it. "node." is the top package alone.
var nodeImportBans = []struct {
	from, to []string
	except   []string // these may be imported all the same
	reason   string
}{
	{
		from:   []string{"node"},
		to:     []string{"node."},
		reason: "the top package wires the others together",
	},
	{
		from: []string{
			"node/host", "node/runtime", "node/guest", "node/instance", "node/pool", "node/archive", "node/cache",
			"node/arrival", "node/parts", "node/store", "node/volume", "node/mounts", "node/egress", "node/build",
			"node/pressure", "node/history", "node/calls", "node/link", "node/rootfs", "node/sparse",
		},
		to:     nodeAgentPackages,
		reason: "the agent's parts know nothing of placements, and so can be used and tested without them",
	},
	{
		from:   []string{"node/host"},
		to:     []string{"node/runtime", "node/instance", "node/egress", "node/guest"},
		except: []string{"node/runtime/machine"}, // whose Group a cgroup is
		reason: "these wrap the host's kernel, whatever runs on it",
	},
	{
		from:   []string{"node/runtime"},
		to:     []string{"node/instance", "node/pool", "node/archive", "node/cache", "node/store", "node/egress"},
		reason: "a runtime owns only a machine's processes, and the node all that is around them",
	},
	{
		from:   []string{"node"},
		to:     []string{"node/runtime/gvisor", "node/runtime/firecracker"},
		reason: "the node works with every runtime through package machine, and the command chooses one",
	},
	{
		from:   []string{"node/guest"},
		to:     []string{"node/instance", "node/pool", "node/archive", "node/cache", "node/store", "node/egress"},
		reason: "the daemon runs inside every sandbox, which must not get the host's code or its size",
	},
	{
		from:   []string{"node"},
		to:     []string{"node/guest"},
		except: []string{"node/guest/account"}, // a build adds an image's users as its guest would
		reason: "snapshots keep old daemons running, so the host may rely only on what proto and link define",
	},
	{
		from:   []string{"node/sandboxes", "node/jobs", "node/proxy"},
		to:     []string{"node/pool", "node/archive", "node/cache", "node/store"},
		reason: "epochs, leases and repeats are tested with no machine and no store",
	},
	{
		from:   []string{"node"},
		to:     []string{"node/sandboxes/sandboxestest"},
		reason: "it is for tests only",
	},
}

// nodeFolderOf returns the one of folders that a package is in, or "".
func nodeFolderOf(pkg string, folders []string) string {
	for _, folder := range folders {
		if pkg+"." == folder || strings.HasPrefix(pkg+"/", folder+"/") {
			return folder
		}
	}
	return ""
}

// nodeBanOn returns why one package may not import another, or "".
func nodeBanOn(from, to string) string {
	for _, ban := range nodeImportBans {
		if nodeFolderOf(to, ban.except) != "" {
			continue
		}
		target := nodeFolderOf(to, ban.to)
		isInsideTarget := nodeFolderOf(from, []string{target}) != ""
		if target != "" && !isInsideTarget && nodeFolderOf(from, ban.from) != "" {
			return ban.reason
		}
	}
	importer := slices.Index(nodeAgentPackages, nodeFolderOf(from, nodeAgentPackages))
	imported := slices.Index(nodeAgentPackages, nodeFolderOf(to, nodeAgentPackages))
	if importer >= 0 && imported > importer {
		return "the agent's packages are layers, and an earlier one reaches a later one only through an interface"
	}
	return ""
}

func TestNodeImports(t *testing.T) {
	const module = "skerry.dev/skerry/"
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"node/...").Output()
	if err != nil || !strings.Contains(string(listing), module+"node/sandboxes ") {
		t.Fatalf("go list: %v", err)
	}
	for line := range strings.Lines(strings.ReplaceAll(string(listing), module, "")) {
		paths := strings.Fields(line)
		for _, imported := range paths[1:] {
			if reason := nodeBanOn(paths[0], imported); reason != "" {
				t.Errorf("%s imports %s: %s", paths[0], imported, reason)
			}
		}
	}
}
