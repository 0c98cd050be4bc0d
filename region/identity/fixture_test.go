package identity

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"skerry.dev/skerry/region/stored/storedtest"
)

// The fixture has an authority, the credentials of each role, a sealed value, and in
// "keys" what the first release made of them.
func TestFixtures(t *testing.T) {
	ids := []ID{{Gateway, "", "g1"}, {Scheduler, "sjc", "s1"}, {Node, "sjc", "n1"}}
	describe := func(all []*Credentials) string {
		gateway, scheduler, node := all[0], all[1], all[2]
		return fmt.Sprintf("token %x\ngossip %x %x\nworkload %s %s\negress %x\n",
			gateway.TokenKey, scheduler.GossipKey, node.GossipKey, gateway.WorkloadKey.KeyID, node.WorkloadKey.KeyID, sha256.Sum256(node.EgressRoot))
	}
	issue := func(t *testing.T, dir, to string) (all []*Credentials, adminKey string) {
		authority, err := OpenAuthority(filepath.Join(dir, "authority"))
		storedtest.Check(t, err)
		for _, id := range ids {
			creds, err := authority.Credentials(id, filepath.Join(to, id.Name))
			storedtest.Check(t, err)
			all = append(all, creds)
		}
		adminKey, err = authority.AdminKey()
		storedtest.Check(t, err)
		return all, adminKey
	}
	storedtest.Each(t, "credentials", sealFormat, func(t *testing.T, dir string) {
		all, adminKey := issue(t, dir, dir)
		sealed, err := all[0].Seal("a use", "hunter2")
		storedtest.Check(t, err)
		storedtest.Check(t, os.WriteFile(filepath.Join(dir, "sealed"), sealed, 0o600))
		storedtest.Check(t, os.WriteFile(filepath.Join(dir, "keys"), []byte(adminKey+"\n"+describe(all)), 0o600))
	}, func(t *testing.T, dir string) {
		keys, _ := os.ReadFile(filepath.Join(dir, "keys"))
		sealed, _ := os.ReadFile(filepath.Join(dir, "sealed"))
		wantAdminKey, wantKeys, _ := strings.Cut(string(keys), "\n")
		var loaded []*Credentials
		for _, id := range ids {
			creds, err := Load(filepath.Join(dir, id.Name), id.Role)
			storedtest.Check(t, err)
			storedtest.Equal(t, creds.ID, id)
			loaded = append(loaded, creds)
		}
		// What the old authority issues today belongs to the same deployment.
		issued, adminKey := issue(t, dir, t.TempDir())
		storedtest.Equal(t, adminKey, wantAdminKey)
		for _, all := range [][]*Credentials{loaded, issued} {
			value, err := all[2].Unseal("a use", sealed)
			storedtest.Equal(t, []any{describe(all), all[0].IsAdminKey(wantAdminKey), value, err}, []any{wantKeys, true, "hunter2", nil})
		}

		sealed[0] = storedtest.Later
		storedtest.Refused(t, dir, "sealed", func() error { _, err := loaded[2].Unseal("a use", sealed); return err })
		later := func(text []byte) []byte { return bytes.ReplaceAll(text, []byte("SECRET V1"), []byte("SECRET V99")) }
		storedtest.Edit(t, filepath.Join(dir, "g1", "token.key"), later)
		storedtest.Refused(t, dir, "token.key", func() error { _, err := Load(filepath.Join(dir, "g1"), Gateway); return err })
	})
}
