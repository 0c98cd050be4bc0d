package identity

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"skerry.dev/skerry/proto/keyringpb"
	"skerry.dev/skerry/proto/stored/storedtest"
)

var fixtureIDs = []ID{{Gateway, "", "g1"}, {Scheduler, "sjc", "s1"}, {Node, "sjc", "n1"}}

type fixtureMembers struct{ gateway, scheduler, node *Credentials }

func loadFixture(t *testing.T, dir string) fixtureMembers {
	var all []*Credentials
	for _, id := range fixtureIDs {
		creds, err := Load(filepath.Join(dir, id.Name), id.Role)
		storedtest.Check(t, err)
		storedtest.Equal(t, creds.ID, id)
		all = append(all, creds)
	}
	return fixtureMembers{all[0], all[1], all[2]}
}

// issueFixture has the authority in dir issue each role's credentials.
func issueFixture(t *testing.T, dir, to string) (_ fixtureMembers, adminKey string) {
	authority, err := OpenAuthority(filepath.Join(dir, "authority"))
	storedtest.Check(t, err)
	for _, id := range fixtureIDs {
		storedtest.Check(t, authority.Issue(id, filepath.Join(to, id.Name)))
	}
	adminKey, err = authority.AdminKey()
	storedtest.Check(t, err)
	return loadFixture(t, to), adminKey
}

// describe gives the keys in use. signer is the member that signs.
func (m fixtureMembers) describe(signer *Credentials) string {
	schedulerGossip, _ := m.scheduler.Keys.GossipKeys()
	nodeGossip, _ := m.node.Keys.GossipKeys()
	return fmt.Sprintf("token %x\ngossip %x %x\nworkload %s %s\negress %x\n",
		m.gateway.Keys.CurrentTokenKey(""), schedulerGossip, nodeGossip,
		m.gateway.Keys.VerifyingKeys(time.Now())[0].KeyID, signer.Keys.SigningKey().KeyID, sha256.Sum256(m.node.EgressRoot))
}

// Each version has an authority, the credentials of each role, a sealed value, and in "keys"
// what its release made of them. In the first, nodes open and sign. The second has been rotated.
func TestFixtures(t *testing.T) {
	storedtest.Each(t, "credentials", sealFormat, writeFixture, func(t *testing.T, dir string) {
		keys, _ := os.ReadFile(filepath.Join(dir, "keys"))
		sealed, _ := os.ReadFile(filepath.Join(dir, "sealed"))
		wantAdminKey, wantKeys, _ := strings.Cut(string(keys), "\n")
		loaded := loadFixture(t, dir)
		opener := loaded.scheduler
		if sealed[0] == originalSeal {
			opener = loaded.node
		}
		wantFixture := func(m fixtureMembers, opener *Credentials) {
			value, err := opener.Keys.Unseal("a use", sealed)
			storedtest.Equal(t, []any{m.describe(opener), m.gateway.IsAdminKey(wantAdminKey), value, err},
				[]any{wantKeys, true, "hunter2", nil})
		}
		wantFixture(loaded, opener)

		// What the old authority issues today belongs to the same deployment.
		issued, adminKey := issueFixture(t, dir, t.TempDir())
		storedtest.Equal(t, adminKey, wantAdminKey)
		storedtest.Check(t, issued.gateway.Keys.UseKeyring(loaded.gateway.Keys.Keyring()))
		storedtest.Check(t, issued.scheduler.Keys.UseKeyring(loaded.scheduler.Keys.Keyring()))
		storedtest.Check(t, issued.node.Keys.UseKeyring(loaded.node.Keys.Keyring()))
		wantFixture(issued, issued.scheduler)

		if forNode, err := os.ReadFile(filepath.Join(dir, "sealed-for-node")); err == nil {
			value, err := loaded.node.Keys.Unseal("a use", forNode)
			storedtest.Equal(t, []any{value, err}, []any{"hunter2", nil})
			storedtest.Edit(t, filepath.Join(dir, "s1", keyringFile), storedtest.LaterMessage)
			storedtest.Refused(t, dir, keyringFile, func() error {
				_, err := Load(filepath.Join(dir, "s1"), Scheduler)
				return err
			})
		}
		sealed[0] = storedtest.Later
		storedtest.Refused(t, dir, "sealed", func() error { _, err := opener.Keys.Unseal("a use", sealed); return err })
		later := func(text []byte) []byte { return bytes.ReplaceAll(text, []byte("SECRET V1"), []byte("SECRET V99")) }
		storedtest.Edit(t, filepath.Join(dir, "g1", "token.key"), later)
		storedtest.Refused(t, dir, "token.key", func() error {
			_, err := Load(filepath.Join(dir, "g1"), Gateway)
			return err
		})
	})
}

func writeFixture(t *testing.T, dir string) {
	m, adminKey := issueFixture(t, dir, dir)
	next, err := NewGeneration(1)
	storedtest.Check(t, err)
	next.Used = true
	whole := &keyringpb.Keyring{
		Format:      keyringpb.Format,
		Version:     7,
		Generations: []*keyringpb.Generation{{Used: true, RetiredUnixMs: 1000}, next},
	}
	storedtest.Check(t, m.gateway.Keys.UseKeyring(ViewOf(whole, m.gateway.ID, false)))
	storedtest.Check(t, m.scheduler.Keys.UseKeyring(ViewOf(whole, m.scheduler.ID, false)))
	storedtest.Check(t, m.node.Keys.UseKeyring(NodeViewOf(m.scheduler.Keys.Keyring())))
	storedtest.Check(t, m.node.Keys.MakeNodeSealKey())
	sealed, err := m.gateway.Keys.Seal("a use", "hunter2")
	storedtest.Check(t, err)
	forNode, err := m.scheduler.Keys.SealForNode(m.node.Keys.NodeSealKey(), "a use", sealed)
	storedtest.Check(t, err)
	for name, data := range map[string][]byte{
		"sealed":          sealed,
		"sealed-for-node": forNode,
		"keys":            []byte(adminKey + "\n" + m.describe(m.scheduler)),
	} {
		storedtest.Check(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
}
