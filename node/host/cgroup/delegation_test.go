package cgroup

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// layOut writes files below top, in place of the kernel.
func layOut(t *testing.T, top string, files map[string]string) {
	for name, text := range files {
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(top, name)), 0o700))
		check(t, os.WriteFile(filepath.Join(top, name), []byte(text+"\n"), 0o600))
	}
}

func TestGroupsAreMadeOnlyWhereTheyAreDelegated(t *testing.T) {
	const scope, all = "/system.slice/g.scope", "cpu io memory pids"
	for _, c := range []struct {
		name, own, controllers string
		systemd, delegated     bool
		want                   string
	}{
		{"a unit with a subgroup", "/system.slice/s.service/main", all, true, true, "/system.slice/s.service"},
		{"a unit that could not restart", "/system.slice/s.service", all, true, true, scope},
		{"a delegated scope", "/user.slice/run.scope", all, true, true, "/user.slice/run.scope"},
		{"that scope again", "/user.slice/run.scope/main", all, true, true, "/user.slice/run.scope"},
		{"one without every controller", "/user.slice/run.scope", "memory pids", true, true, scope},
		{"a login session", "/user.slice/session-1.scope", all, true, false, scope},
		{"a container", "", all, false, false, ""},
		{"that container again", "/main", all, false, false, ""},
		{"a container in the host's namespace", "/docker/1", all, false, false, "/docker/1"},
		{"a cgroup that can limit nothing", "/other", "pids", false, false, ""},
	} {
		top := t.TempDir()
		layOut(t, top, map[string]string{strings.TrimSuffix(c.own, "/main") + "/cgroup.controllers": c.controllers})
		found := tree{top, top + c.own, c.systemd, func(string) bool { return c.delegated }}.home("g")
		if found != top+c.want {
			t.Errorf("%s: the group is in %q, not %q", c.name, strings.TrimPrefix(found, top), c.want)
		}
	}
}

func TestAUnitsLimitsCountWhereverTheGroupIs(t *testing.T) {
	for _, c := range []struct{ group, unitUses, ownQuota string }{
		{"s.service/g", "anon 100\nshmem 300", "max 100000"},
		{"g.scope/g", "anon 100", "150000 100000"},
	} {
		top := t.TempDir()
		layOut(t, top, map[string]string{
			"cpu.max":                "400000 100000",
			"s.service/cpu.max":      "75000 50000",
			"s.service/memory.max":   "1000",
			"s.service/memory.stat":  c.unitUses,
			c.group + "/memory.stat": "shmem 300",
			c.group + "/cpu.max":     "",
		})
		group := unified(filepath.Join(top, c.group))
		group.caller = filepath.Join(top, "s.service", leaf)
		check(t, group.takeQuota())
		limit, unused := group.Outside()
		if limit != 1000 || unused != 600 || group.CPUQuota() != 1500 || readText(group.cpu, "cpu.max") != c.ownQuota {
			t.Errorf("%s has %d of %d bytes left, and %d thousandths of a CPU", c.group, unused, limit, group.CPUQuota())
		}
	}
	if quota := unified(t.TempDir()).CPUQuota(); quota != math.MaxInt64 {
		t.Errorf("a group with no quota has %d", quota)
	}
}
