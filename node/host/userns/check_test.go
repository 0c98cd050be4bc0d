package userns

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestEachObstacleHasItsFix(t *testing.T) {
	for want, h := range map[string]host{
		"user.max_user_namespaces=":            {maxNamespaces: "0", appArmorRestricts: "1"},
		"kernel.unprivileged_userns_clone=1":   {maxNamespaces: "100", unprivilegedClone: "0"},
		`"/my home/skerry" flags=(unconfined)`: {unprivilegedClone: "1", appArmorRestricts: "1", program: "/my home/skerry"},
		"systempaths=unconfined":               {appArmorRestricts: "1", isFiltered: true, hasProcMask: true},
		"RestrictNamespaces=":                  {appArmorRestricts: "0", isFiltered: true},
		"chroot":                               {},
	} {
		if got := h.explain("denied").Fix; !strings.Contains(got, want) {
			t.Errorf("the fix for %+v is %q", h, got)
		}
	}
}

func TestADirectoryHasOneHolderByAnyName(t *testing.T) {
	dir, link := t.TempDir(), filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(dir, link); err != nil {
		t.Fatal(err)
	}
	t.Chdir(dir)
	name := func(dir string) string {
		socket, err := socketFor(dir)
		if err != nil {
			t.Fatal(err)
		}
		return socket.Name
	}
	before := name(filepath.Join(link, "state", "node"))
	if err := os.MkdirAll("state/node", 0o700); err != nil {
		t.Fatal(err)
	}
	if name("state/node/") != before || name("state") == before {
		t.Errorf("%s, %s and %s", before, name("state/node/"), name("state"))
	}
}
