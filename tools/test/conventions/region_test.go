package conventions

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// A regionRule forbids some direct imports. Each path stands for a package and all below it, and
// the empty path for the whole module. Tests may import anything.
type regionRule struct {
	from, exceptFrom []string
	to, exceptTo     []string
	reason           string
}

var regionRules = []regionRule{
	{
		from: []string{"proto"}, to: []string{""}, exceptTo: []string{"proto"},
		reason: "proto is what all roles and the SDK share, so it depends on none of them",
	},
	{
		from: []string{"region"}, to: []string{""}, exceptTo: []string{"region", "proto", "geo"},
		reason: "region joins the roles, so it depends on none of them",
	},
	{
		from:       []string{""},
		exceptFrom: []string{"region/consensus", "scheduler", "tools/ops/rebuild", "tools/test"},
		to:         []string{"region/consensus/raftlog", "region/consensus/federation"},
		reason:     "only schedulers vote, and only the restore tools open a stopped log; others use package directory",
	},
	{
		from:   []string{"region/consensus/raftlog", "region/consensus/backup"},
		to:     []string{"region/consensus/federation"},
		reason: "logs and backups serve both kinds of Raft group, so they know neither state machine",
	},
	{
		from: []string{"region"}, exceptFrom: []string{"region/consensus"}, to: []string{"region/consensus"},
		reason: "transport, membership and the client have to work while there is no Raft leader",
	},
	{
		from: []string{"region"}, exceptFrom: []string{"region/regionclient"}, to: []string{"region/regionclient"},
		reason: "the client of the schedulers is the top layer of region",
	},
	{
		from:     []string{"region/transport"},
		to:       []string{"region/membership"},
		exceptTo: []string{"region/membership/identity", "region/membership/ports"},
		reason:   "a transport needs to know who a peer is and where it listens, but not how it became a member",
	},
	{
		from: []string{
			"region/membership/identity", "region/membership/lease", "region/membership/ports", "region/telemetry",
		},
		exceptFrom: []string{"region/membership/identity/identitytest"},
		to:         []string{"region"},
		reason:     "nearly every package uses these, so they have to be leaves",
	},
	{
		from:   []string{"gateway"},
		to:     []string{"region/transport/bus", "region/membership/gossip", "region/membership/keys"},
		reason: "NATS, gossip and the key service stay inside one region, and a gateway belongs to none",
	},
	{
		from:   []string{"node"},
		to:     []string{"region/membership/directory", "region/regionclient"},
		reason: "a node learns what it needs from its own leader, and never has every tenant's keys and secrets",
	},
}

func (r regionRule) forbids(from, to string) bool {
	applies := regionIsUnder(from, r.from) && !regionIsUnder(from, r.exceptFrom)
	return applies && regionIsUnder(to, r.to) && !regionIsUnder(to, r.exceptTo)
}

func regionIsUnder(path string, roots []string) bool {
	return slices.ContainsFunc(roots, func(root string) bool {
		return root == "" || path == root || strings.HasPrefix(path, root+"/")
	})
}

// regionImports returns each package's imports from this module, without the module's prefix.
func regionImports(t *testing.T) map[string][]string {
	const module = "skerry.dev/skerry/"
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"...").Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	imports := map[string][]string{}
	for line := range strings.Lines(string(listing)) {
		paths := strings.Fields(line)
		from := strings.TrimPrefix(paths[0], module)
		for _, path := range paths[1:] {
			if to, ok := strings.CutPrefix(path, module); ok {
				imports[from] = append(imports[from], to)
			}
		}
	}
	return imports
}

func TestRegionKeepsItsLayers(t *testing.T) {
	imports := regionImports(t)
	if len(imports["region/consensus/federation"]) == 0 {
		t.Fatal("go list has not found the federation's imports")
	}
	for from, all := range imports {
		for _, to := range all {
			for _, rule := range regionRules {
				if rule.forbids(from, to) {
					t.Errorf("%s imports %s, but %s", from, to, rule.reason)
				}
			}
		}
	}
}
