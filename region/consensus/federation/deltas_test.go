package federation

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/stored/storedtest"
	"skerry.dev/skerry/region/membership/identity"
)

// A follower keeps a copy of the directory as a cache does.
type follower struct {
	identity.ID
	copy            directorypb.Revision
	settingsVersion uint64
	wholes          int
	lastBytes       int
}

func newFollower(role identity.Role, region string) *follower {
	return &follower{ID: identity.ID{Role: role, Region: region}, copy: directorypb.NewRevision(&directorypb.Directory{})}
}

func (f *follower) ask(t testing.TB, s *state, takesDelta bool) *directorypb.WatchResponse {
	data, err := proto.Marshal(s.newsFor(f.ID, &directorypb.WatchRequest{
		Version: f.copy.Settings.Version, TakesDelta: takesDelta, SettingsVersion: f.settingsVersion,
	}))
	reply := &directorypb.WatchResponse{}
	if err := errors.Join(err, proto.Unmarshal(data, reply)); err != nil {
		t.Fatal(err)
	}
	f.lastBytes = len(data)
	return reply
}

func (f *follower) follow(t testing.TB, s *state) {
	delta := f.ask(t, s, true).Delta
	if delta == nil {
		return
	}
	next, err := f.copy.Apply(delta)
	f.settingsVersion = delta.SettingsVersion
	if err != nil {
		next = directorypb.NewRevision(f.ask(t, s, false).Directory)
		f.settingsVersion = 0
		f.wholes++
	}
	f.copy = next
}

func (f *follower) check(t *testing.T, s *state) {
	t.Helper()
	if want := s.newsFor(f.ID, nil).Directory; !proto.Equal(f.copy.Whole(), want) {
		t.Fatalf("%s has %v, want %v", f.ID, f.copy.Whole(), want)
	}
}

// manyTemplates returns a directory of templates as builds leave them, 10,000 to a tenant.
func manyTemplates(count int) *directorypb.Directory {
	d := &directorypb.Directory{Format: directorypb.Format, Version: 1}
	d.OwnTemplates = map[string]*directorypb.OwnTemplate{}
	for i := range count {
		tenant, id, now := fmt.Sprint("tenant-", i/10_000), uuid.NewString(), int64(1_800_000_000_000+i)
		t := &directorypb.OwnTemplate{
			Tenant: tenant, Name: fmt.Sprint("task-", i), CreatedUnixMs: now, UpdatedUnixMs: now, BuildCount: 1,
			Tags: map[string]*directorypb.Tag{directorypb.DefaultTag: {BuildId: id, CreatedUnixMs: now}},
			Builds: []*directorypb.Build{{
				Id: id, State: directorypb.Build_STATE_READY, Tags: []string{directorypb.DefaultTag},
				Spec:   &directorypb.MachineSpec{Cpus: 2, MemoryMb: 2048, DiskMb: 8192, Image: directorypb.ImageOf(tenant, id)},
				Region: "sjc", Node: "sjc-node-1", Address: "10.0.0.1:7100", CreatedUnixMs: now, FinishedUnixMs: now,
				Outcome: &directorypb.Outcome{ImageBytes: 1 << 20, Inputs: []byte(uuid.NewString()[:32])},
			}},
		}
		d.OwnTemplates[templateKey(t)] = t
	}
	return d
}

func stateWith(templates int) *state {
	s := newState()
	s.replace(manyTemplates(templates))
	return s
}

func templateChange(tenant, name string, c *directorypb.TemplateChange) *directorypb.Change {
	c.Limits = directorypb.NewTemplateLimits()
	return builds{tenant: tenant, name: name}.wrap(c)
}

func adding(id string) *directorypb.TemplateChange {
	return &directorypb.TemplateChange{Kind: &directorypb.TemplateChange_Add{Add: &directorypb.Build{Id: id}}}
}

func randomChange(t *testing.T, random *rand.Rand) *directorypb.Change {
	tenant, n := []string{"acme", "globex", "initech"}[random.IntN(3)], random.IntN(4)
	template := fmt.Sprintf(`template {tenant: %q name: "t%d" now_unix_ms: %d `, tenant, n, 1+random.IntN(2))
	changes := []string{
		template + fmt.Sprintf(`add {id: "b%d"}}`, random.IntN(3)),
		template + `build_id: "b0" finish {}}`,
		template + `remove_created_unix_ms: 1}`,
		fmt.Sprintf(`put_key {id: "k%d" sha256: "h%d" tenant: %q}`, n, n, tenant),
		fmt.Sprintf(`revoke_key_id: "k%d"`, n),
		fmt.Sprintf(`kill_key_id: "k%d"`, n),
		fmt.Sprintf(`put_tenant {id: %q max_sandboxes: %d}`, tenant, n),
		fmt.Sprintf(`add_secret {id: "s" tenant: %q name: "s"}`, tenant),
		fmt.Sprintf(`remove_secret {id: "s" tenant: %q name: "s"}`, tenant),
		fmt.Sprintf(`reserve_region {name: "own" tenants: %q}`, tenant),
		fmt.Sprintf(`vacate {name: "own" leaving: %q}`, tenant),
		`reserve_region {name: "own"}`, `lapse_region: "hub"`, `return_region: "hub"`, `barrier: true`,
		`set_voters {}`, `set_voters {members {name: "s1"}}`, `catch_up {}`, `reissue {release: true}`,
	}
	return storedtest.Parse[directorypb.Change](t, changes[random.IntN(len(changes))])
}

func TestDeltasKeepEveryCopyTheSameAsAWholeOne(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	s := newState()
	for _, region := range []string{"hub", "own"} {
		storedtest.Check(t, apply(s, storedtest.Parse[directorypb.Change](t, fmt.Sprintf(`put_region {name: %q}`, region))))
	}
	// Each of them asks after one change in so many.
	every := []int{1, 5, 60, 1, 5}
	followers := []*follower{
		newFollower(identity.Gateway, ""), newFollower(identity.Gateway, ""), newFollower(identity.Scheduler, "hub"),
		newFollower(identity.Scheduler, "own"), newFollower(identity.Scheduler, "own"),
	}
	for range 2000 {
		_ = apply(s, randomChange(t, random)) // some are refused
		for i, f := range followers {
			if random.IntN(every[i]) == 0 {
				f.follow(t, s)
				f.check(t, s)
			}
		}
	}
	for _, f := range followers[:3] {
		if f.wholes > 0 {
			t.Errorf("%s has needed the whole directory %d times", f.ID, f.wholes)
		}
	}
}

func TestAReservedRegionIsSentNothingOfOtherTenants(t *testing.T) {
	s, f := newState(), newFollower(identity.Scheduler, "own")
	for _, text := range []string{
		`put_region {name: "hub"}`, `put_region {name: "own"}`, `reserve_region {name: "own" tenants: "acme"}`,
		`put_key {id: "k" sha256: "globex" tenant: "globex"}`, `template {tenant: "globex" name: "t" now_unix_ms: 1 add {}}`,
		`template {tenant: "globex" name: "t" remove_created_unix_ms: 1}`, `revoke_key_id: "k"`,
	} {
		storedtest.Check(t, apply(s, storedtest.Parse[directorypb.Change](t, text)))
		if sent := f.ask(t, s, true).String(); strings.Contains(sent, "globex") {
			t.Errorf("after %s, it is sent %s", text, sent)
		}
		f.follow(t, s)
	}
}

func TestOnlyACopyThatIsFarBehindIsSentEverything(t *testing.T) {
	s := stateWith(1000)
	near, far := newFollower(identity.Gateway, ""), newFollower(identity.Gateway, "")
	near.follow(t, s)
	far.follow(t, s)
	for i := range maxRememberedTemplates + 1 {
		storedtest.Check(t, apply(s, templateChange("t", fmt.Sprint(i%3), adding("b"))))
		if i%1000 == 0 {
			near.follow(t, s)
			storedtest.Equal(t, near.lastBytes < 200, "true")
		}
	}
	storedtest.Check(t, apply(s, &directorypb.Change{Kind: &directorypb.Change_LapseRegion{LapseRegion: "sjc"}}))
	near.follow(t, s)
	far.follow(t, s)
	near.check(t, s)
	far.check(t, s)
	storedtest.Equal(t, []any{near.wholes, near.lastBytes < 200, far.wholes}, "[1 true 2]")
}

// That can happen if the federation is started from an old copy of its log, and overtakes a cache unnoticed.
func TestACopyOfAnotherHistoryIsReplaced(t *testing.T) {
	one, other, f := stateWith(0), stateWith(0), newFollower(identity.Gateway, "")
	key := storedtest.Parse[directorypb.Change](t, `put_key {id: "k" sha256: "h" tenant: "t"}`)
	storedtest.Check(t, apply(one, templateChange("t", "lost", adding("b"))))
	f.follow(t, one)
	storedtest.Check(t, apply(one, key))
	f.follow(t, one)
	for i := range 3 {
		storedtest.Check(t, apply(other, templateChange("t", fmt.Sprint(i), adding("b"))))
	}
	f.follow(t, other)
	f.check(t, other)
}

func TestTheLimitsAreThoseOfTheEntry(t *testing.T) {
	s := stateWith(int(firstLimits.TenantTemplates))
	change := templateChange("tenant-0", "more", adding("b"))
	old := proto.CloneOf(change)
	old.GetTemplate().Limits = nil
	if err := apply(s, old); !strings.Contains(fmt.Sprint(err), "at most 200 templates") {
		t.Errorf("an entry of the first release gave %v", err)
	}
	storedtest.Check(t, apply(s, change))
}

func TestOneEntryRestoresSeveralTenantsWithAllTheirTemplates(t *testing.T) {
	const count = 40_000
	restore := &directorypb.Restore{Directory: manyTemplates(count)}
	change := &directorypb.Change{Kind: &directorypb.Change_Restore{Restore: restore}}
	storedtest.Check(t, packTemplates(change))
	if size := proto.Size(change); size > maxUnpackedBytes/2 {
		t.Errorf("the entry has %d bytes", size)
	}
	s := newState()
	storedtest.Check(t, apply(s, change))
	storedtest.Check(t, apply(s, templateChange("tenant-3", "more", adding("b"))))
	storedtest.Equal(t, s.ownTemplates().Usage().Templates, count+1)
}

// BenchmarkTemplates compares a directory of 10,000 templates with one of 10. A change is applied by a
// voter, encoded, decoded, and applied to a copy. A lookup is what a gateway does for a create.
func BenchmarkTemplates(b *testing.B) {
	states := []*state{stateWith(10), stateWith(10_000)}
	followers := []*follower{newFollower(identity.Gateway, ""), newFollower(identity.Gateway, "")}
	for size, f := range followers {
		f.follow(b, states[size])
	}
	compare := func(b *testing.B, each int, do func(size int, name string)) {
		names := manyNames(10)
		var spent [2]float64
		for b.Loop() {
			for size := range states {
				began := b.Elapsed()
				for i := range each {
					do(size, names[i%len(names)])
				}
				spent[size] += float64(b.Elapsed() - began)
			}
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(spent[0]/float64(b.N*each), "ns/10")
		b.ReportMetric(spent[1]/float64(b.N*each), "ns/10,000")
		b.ReportMetric(spent[1]/spent[0], "ratio")
	}
	b.Run("change", func(b *testing.B) {
		compare(b, 10, func(size int, name string) {
			untag := &directorypb.TemplateChange{Kind: &directorypb.TemplateChange_Untag{Untag: &directorypb.Tags{}}}
			if err := apply(states[size], templateChange("tenant-0", name, untag)); err != nil {
				b.Fatal(err)
			}
			followers[size].follow(b, states[size])
		})
		b.ReportMetric(float64(followers[0].lastBytes), "sent-B/10")
		b.ReportMetric(float64(followers[1].lastBytes), "sent-B/10,000")
		b.ReportMetric(float64(proto.Size(followers[1].copy.Whole())), "whole-B/10,000")
	})
	b.Run("lookup", func(b *testing.B) {
		compare(b, 1000, func(size int, name string) {
			now := followers[size].copy
			build := now.Templates.Get("tenant-0", name).Tagged(directorypb.DefaultTag)
			if build == nil || now.VersionFor("tenant-0", name) == 0 {
				b.Fatal(name, " was not found")
			}
		})
	})
}

func manyNames(count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprint("task-", i))
	}
	return names
}
