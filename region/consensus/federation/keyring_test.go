package federation

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/keyringpb"
	"skerry.dev/skerry/proto/stored/storedtest"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/consensus/raftlog/raftlogtest"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/identity/identitytest"
)

const (
	announce = keyringpb.Rotation_STEP_ANNOUNCE
	use      = keyringpb.Rotation_STEP_USE
	retireIt = keyringpb.Rotation_STEP_RETIRE
)

// A keyed is a federation's state, and members that are shown each change of its keyring.
type keyed struct {
	*testing.T
	*state
	gateway, scheduler, other, reserved *identity.Credentials
}

func newKeyed(t *testing.T) keyed {
	issue := identitytest.NewIssuer(t)
	return keyed{
		t, newState(), issue(identity.Gateway, "", "g"),
		issue(identity.Scheduler, "sjc", "s"), issue(identity.Scheduler, "fra", "f"), issue(identity.Scheduler, "own", "o"),
	}
}

func (k keyed) show() {
	for _, creds := range []*identity.Credentials{k.gateway, k.scheduler, k.other, k.reserved} {
		storedtest.Check(k.T, creds.Keys.UseKeyring(identity.ViewOf(k.getKeyring(), creds.ID, creds == k.reserved)))
	}
}

func (k keyed) try(step keyringpb.Rotation_Step, number uint32, revoke bool) error {
	change := &directorypb.Change{Kind: &directorypb.Change_Rotate{Rotate: &keyringpb.Rotation{
		Step: step, Generation: &keyringpb.Generation{Number: number}, NowUnixMs: time.Now().UnixMilli(), Revoke: revoke,
	}}}
	storedtest.Check(k.T, completeKeys(change))
	defer k.show()
	return apply(k.state, change)
}

func (k keyed) step(step keyringpb.Rotation_Step, number uint32) {
	storedtest.Check(k.T, k.try(step, number, false))
}

func (k keyed) rotateAll(revoke bool) {
	number := k.getKeyring().Newest().Number + 1
	for _, step := range []keyringpb.Rotation_Step{announce, use, retireIt} {
		storedtest.Check(k.T, k.try(step, number, revoke))
	}
}

func has(keys [][]byte, key []byte) bool {
	return slices.ContainsFunc(keys, func(other []byte) bool { return bytes.Equal(key, other) })
}

func TestAKeyIsAcceptedBeforeItIsUsed(t *testing.T) {
	k := newKeyed(t)
	original, _ := k.scheduler.Keys.GossipKeys()
	originalSigner := k.scheduler.Keys.SigningKey().KeyID

	k.step(announce, 1)
	announced := k.getKeyring().Newest()
	k.step(announce, 1) // a repeat must not replace what members have
	current, accepted := k.scheduler.Keys.GossipKeys()
	if !proto.Equal(announced, k.getKeyring().Newest()) || !bytes.Equal(current, original) || len(accepted) != 2 {
		t.Fatal("the announced gossip key is in use, is not accepted, or has changed")
	}
	if len(k.gateway.Keys.VerifyingKeys(time.Now())) != 2 || k.scheduler.Keys.SigningKey().KeyID != originalSigner {
		t.Fatal("the announced signing key is in use, or is not published")
	}
	if k.try(retireIt, 1, false) == nil || k.try(use, 2, false) == nil || k.try(announce, 3, false) == nil {
		t.Fatal("a step has been taken out of turn")
	}

	k.step(use, 1)
	current, accepted = k.scheduler.Keys.GossipKeys()
	elsewhere, _ := k.other.Keys.GossipKeys()
	if bytes.Equal(current, original) || !has(accepted, original) || bytes.Equal(current, elsewhere) {
		t.Fatal("the new gossip key is not the region's own, or the old one is refused too soon")
	}

	k.step(retireIt, 1)
	_, accepted = k.scheduler.Keys.GossipKeys()
	if len(accepted) != 1 || has(accepted, original) {
		t.Error("the old gossip key is still accepted")
	}
	soon := k.gateway.Keys.VerifyingKeys(time.Now().Add(keyringpb.TokenLifetime))
	later := k.gateway.Keys.VerifyingKeys(time.Now().Add(time.Hour))
	if len(soon) != 2 || len(later) != 1 || later[0].KeyID != k.scheduler.Keys.SigningKey().KeyID {
		t.Error("the old signing key is not published for just as long as its tokens last")
	}
}

func TestAnOldTokenKeyOpensOnlyOldSandboxes(t *testing.T) {
	k := newKeyed(t)
	original, oldID := k.gateway.Keys.CurrentTokenKey(""), k.gateway.Keys.NewID("sjc")
	k.rotateAll(false)
	second, forkID := k.gateway.Keys.CurrentTokenKey(""), k.scheduler.Keys.NewID("sjc")
	k.rotateAll(false)
	newID := k.gateway.Keys.NewID("sjc")
	for id, want := range map[string][2]bool{oldID: {true, true}, forkID: {false, true}, newID: {false, false}} {
		keys := k.gateway.Keys.TokenKeys(id)
		got := [2]bool{has(keys, original), has(keys, second)}
		if got != want || !has(keys, k.gateway.Keys.CurrentTokenKey(id)) {
			t.Errorf("%s takes the two old keys: %v, want %v", id, got, want)
		}
	}

	k.rotateAll(true)
	if len(k.gateway.Keys.TokenKeys(oldID)) != 1 || len(k.gateway.Keys.RecentTokenKeys(time.Hour)) != 1 ||
		len(k.gateway.Keys.VerifyingKeys(time.Now())) != 1 {
		t.Error("a revoked key is still accepted")
	}
}

// A scheduler may hear of a step before the gateway that hands out its forks' tokens.
func TestAForksTokenLastsThroughARotation(t *testing.T) {
	k := newKeyed(t)
	k.step(announce, 1)
	storedtest.Check(t, apply(k.state, &directorypb.Change{Kind: &directorypb.Change_Rotate{
		Rotate: &keyringpb.Rotation{Step: use, Generation: &keyringpb.Generation{Number: 1}},
	}}))
	storedtest.Check(t, k.scheduler.Keys.UseKeyring(identity.ViewOf(k.getKeyring(), k.scheduler.ID, false)))
	id := k.scheduler.Keys.NewID("sjc")
	key := k.gateway.Keys.CurrentTokenKey(id)
	k.step(retireIt, 1)
	if !has(k.gateway.Keys.TokenKeys(id), key) {
		t.Error("its token is refused")
	}
}

func TestEachRoleSeesOnlyItsOwnKeys(t *testing.T) {
	k := newKeyed(t)
	k.rotateAll(false)
	g := k.getKeyring().Current()
	secrets := map[string][]byte{
		"seal":                  g.SealKey,
		"signing":               g.SigningKey,
		"token":                 g.TokenKey,
		"every region's gossip": g.GossipKey,
	}
	for name, test := range map[string]struct {
		view *keyringpb.Keyring
		want []string
	}{
		"gateway":            {k.gateway.Keys.Keyring(), []string{"token"}},
		"scheduler":          {k.scheduler.Keys.Keyring(), []string{"seal", "signing"}},
		"reserved scheduler": {k.reserved.Keys.Keyring(), []string{"seal"}},
		"node":               {identity.NodeViewOf(k.scheduler.Keys.Keyring()), nil},
	} {
		data, _ := proto.Marshal(test.view)
		for secret, key := range secrets {
			if got := bytes.Contains(data, key); got != slices.Contains(test.want, secret) {
				t.Errorf("a %s has the %s key: %v", name, secret, got)
			}
		}
	}
	if d, _ := k.get(); d.Keyring != nil {
		t.Error("the keyring is in the directory that all are shown")
	}
}

func TestValuesOpenAfterRotationsAndARestore(t *testing.T) {
	k := newKeyed(t)
	var values [][]byte
	for range 3 {
		sealed, err := k.gateway.Keys.Seal("use", "value")
		storedtest.Check(t, err)
		values = append(values, sealed)
		k.rotateAll(true)
	}
	// The federation goes back to before all of them, and no member's copy of the directory is brought.
	restored := NewStopped()
	_, err := restored.Rewind(&directorypb.Member{Name: "s", Region: "sjc", Address: "127.0.0.1:7000"}, 1000, nil)
	storedtest.Check(t, err)
	for _, s := range []*state{k.state, restored.state} {
		k.state = s
		k.show()
		for i, sealed := range values {
			if value, err := k.scheduler.Keys.Unseal("use", sealed); value != "value" {
				t.Errorf("value %d: %v", i, err)
			}
		}
	}
	if k.gateway.Keys.Version() != 1000 || !bytes.Equal(k.gateway.Keys.CurrentTokenKey(""), k.gateway.TokenKey) {
		t.Error("the gateway has not gone back to the restored keys")
	}
}

func TestARestoreDoesNotUndoARotationThatACacheShows(t *testing.T) {
	k := newKeyed(t)
	oldID := k.gateway.Keys.NewID("sjc")
	k.rotateAll(true)
	tokenKey := k.gateway.Keys.CurrentTokenKey("")

	restored := NewStopped()
	cache := &directorypb.Directory{Version: 10, Keyring: k.gateway.Keys.Keyring()}
	_, err := restored.Rewind(&directorypb.Member{Name: "s", Region: "sjc", Address: "127.0.0.1:7000"}, 1000, cache)
	storedtest.Check(t, err)
	k.state = restored.state
	k.show()
	if keys := k.gateway.Keys.TokenKeys(oldID); len(keys) != 1 || !has(keys, tokenKey) {
		t.Error("a revoked token key is back, or clients' tokens have ended")
	}
	if _, accepted := k.scheduler.Keys.GossipKeys(); len(accepted) != 1 || has(accepted, k.scheduler.GossipKey) {
		t.Error("the original gossip key is back")
	}
	sealed, err := k.gateway.Keys.Seal("use", "value")
	storedtest.Check(t, err)
	_, err = k.scheduler.Keys.Unseal("use", sealed)
	if err != nil || k.gateway.Keys.VerifyingKeys(time.Now())[0].KeyID != k.scheduler.Keys.SigningKey().KeyID {
		t.Errorf("gateways and schedulers have different keys: %v", err)
	}
}

func TestResealingLosesToAnUpdate(t *testing.T) {
	s := newState()
	for _, name := range []string{"kept", "updated"} {
		secret := &directorypb.Secret{Tenant: "t", Name: name, Id: name, Version: 1, Sealed: []byte(name)}
		storedtest.Check(t, apply(s, &directorypb.Change{Kind: &directorypb.Change_AddSecret{AddSecret: secret}}))
	}
	storedtest.Check(t, apply(s, storedtest.Parse[directorypb.Change](t, `reseal {
		values {key: "t/kept" old: "kept" sealed: "anew"}
		values {key: "t/updated" old: "earlier" sealed: "stale"} values {key: "t/deleted"}}`)))
	d, _ := s.get()
	kept := d.Secret("t", "kept")
	storedtest.Equal(t, []any{string(kept.Sealed), kept.Version, string(d.Secret("t", "updated").Sealed), len(d.Secrets)},
		"[anew 1 updated 2]")
}

// The fixture is a log with each kind of change of the keyring.
func TestKeyringFixtures(t *testing.T) {
	const next = `number: 1 mark: "m" seal_key: "a" seal_public_key: "b"
		signing_key: "c" signing_public_key: "d" token_key: "e" gossip_key: "f"`
	storedtest.Each(t, "federation-keyring", keyringpb.Format, func(t *testing.T, dir string) {
		var changes []proto.Message
		for _, text := range []string{
			`offer_keys {seal_key: "wrong" signing_key: "wrong"}`,
			`deposit_keys {seal_key: "seal" signing_key: "sign"}`,
			`offer_keys {seal_key: "late"}`,
			`add_secret {id: "sec1" tenant: "acme" name: "token" sealed: "old" version: 1}`,
			`rotate {generation {` + next + `}}`, `rotate {step: STEP_USE generation {number: 1}}`,
			`rotate {step: STEP_RETIRE generation {number: 1} now_unix_ms: 1000 revoke: true}`,
			`reseal {values {key: "acme/token" old: "old" sealed: "new"}}`,
		} {
			change := storedtest.Parse[directorypb.Change](t, text)
			change.Format = directorypb.Format
			changes = append(changes, change)
		}
		raftlogtest.Write(t, dir, newState(), true, changes)
	}, func(t *testing.T, dir string) {
		s := newState()
		storedtest.Check(t, raftlogtest.Run(t, dir, s, 0, func(*raftlog.Log) {}))
		ring := proto.CloneOf(s.getKeyring())
		ring.Version = 0
		storedtest.Holds(t, ring, `has_vault_keys: true
			generations {used: true retired_unix_ms: 1000 revoked: true seal_key: "seal"} generations {used: true `+next+`}`)
		d, _ := s.get()
		storedtest.Equal(t, string(d.Secret("acme", "token").GetSealed()), "new")
	})
}
