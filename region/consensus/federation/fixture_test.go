package federation

import (
	"bytes"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/stored/storedtest"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/consensus/raftlog/raftlogtest"
)

const (
	fixtureTenant = `id: "acme" max_sandboxes: 10 microvm_only: true max_cpus: 8
		max_memory_mb: 4096 max_stored_bytes: 1000000
		requests_per_second: 50 egress_ceiling {deny: "10.0.0.0/8"} regions: ["sjc", "fra"]`
	fixtureKey      = `id: "k1" tenant: "acme" name: "ci" sha256: "aa" hint: "e2b_12" created_unix_ms: 1000 admin: true`
	fixtureRegion   = `name: "sjc" latitude: 37.36 longitude: -121.93 schedulers {name: "s1" address: "10.0.0.1:7000"}`
	fixtureTemplate = `id: "large" pool_size: 2 spec {cpus: 4 memory_mb: 8192 disk_mb: 8192 preload_interpreter: true}`
)

// fixtureChanges has each kind of change that the first release had.
func fixtureChanges(t *testing.T) (changes []proto.Message) {
	const build = `template {tenant: "acme" name: "web" now_unix_ms: 5000 build_id: "b1" `
	for _, text := range []string{
		`seed {templates {key: "base" value {id: "base" pool_size: 4 spec {cpus: 2 memory_mb: 2048 disk_mb: 8192}}}}`,
		`put_tenant {` + fixtureTenant + `}`, `put_key {` + fixtureKey + `}`,
		`put_key {id: "k2" tenant: "acme" sha256: "bb"}`,
		`revoke_key_id: "k2"`,
		`put_key {id: "k3" tenant: "acme" sha256: "cc"}`,
		`kill_key_id: "k3"`,
		`put_region {` + fixtureRegion + `}`, `put_region {name: "fra" schedulers {name: "f1" address: "10.0.1.1:7000"}}`,
		`put_template {` + fixtureTemplate + `}`,
		`add_secret {id: "sec1" tenant: "acme" name: "token" sealed: "\x01old" version: 1
			metadata {key: "for" value: "ci"} created_unix_ms: 2000}`,
		`update_secret {secret {id: "sec1" tenant: "acme" name: "token" sealed: "\x01new"
			updated_unix_ms: 3000} keep_metadata: true}`,
		`add_secret {id: "sec2" tenant: "acme" name: "gone" sealed: "\x01"}`,
		`remove_secret {id: "sec2" tenant: "acme" name: "gone"}`,
		`lapse_region: "fra"`, `return_region: "fra"`, `force_takeover {from: "fra" by: "sjc"}`,
		`change_ownership {id: "box" caller: "sjc" owner: "sjc" standby: "fra"}`,
		build + `add {id: "b1" spec {cpus: 2 memory_mb: 512 disk_mb: 8192} tags: "default" region: "sjc" node: "n1"}}`,
		build + `start {id: "b1" region: "sjc" node: "n1" spec {cpus: 2 memory_mb: 512 disk_mb: 8192
			image {tenant: "acme" id: "img"}}}}`,
		build + `finish {image_bytes: 4096}}`, build + `tag {tags: ["stable", "old"]}}`, build + `untag {tags: "old"}}`,
		`barrier: true`,
	} {
		change := storedtest.Parse[directorypb.Change](t, text)
		change.Format = directorypb.Format
		changes = append(changes, change)
	}
	return changes
}

func TestFixtures(t *testing.T) {
	for format, snapshot := range map[string]bool{"federation-log": false, "federation-snapshot": true} {
		storedtest.Each(t, format, directorypb.Format, func(t *testing.T, dir string) {
			raftlogtest.Write(t, dir, newState(), snapshot, fixtureChanges(t))
		}, func(t *testing.T, dir string) {
			s := newState()
			storedtest.Check(t, raftlogtest.Run(t, dir, s, 0, func(*raftlog.Log) {}))
			checkFixture(t, s)
		})
	}
}

func checkFixture(t *testing.T, s *state) {
	d, _ := s.get()
	storedtest.Holds(t, d.Tenants["acme"], fixtureTenant)
	storedtest.Holds(t, d.Keys["aa"], fixtureKey)
	storedtest.Holds(t, d.Regions["sjc"], fixtureRegion)
	storedtest.Holds(t, d.Templates["large"], fixtureTemplate)
	storedtest.Holds(t, d.LeaseStatuses["fra"], `generation: 1`)
	storedtest.Holds(t, s.ownerships["box"], `owner: "sjc" standby: "fra" serial: 21`)
	storedtest.Equal(t, []any{d.Version, len(d.Keys), d.KilledKeyIds, d.Templates["base"].GetPoolSize(), len(d.Secrets)},
		"[27 1 [k3] 4 1]")
	for _, secret := range d.Secrets {
		storedtest.Equal(t, []any{secret.Name, string(secret.Sealed), secret.Version, secret.Metadata},
			"[token \x01new 2 map[for:ci]]")
	}
	web := s.ownTemplates().Get("acme", "web")
	build := web.Build("b1")
	storedtest.Equal(t,
		[]any{build.GetState(), build.GetOutcome().GetImageBytes(), len(web.GetTags()), web.GetTags()["stable"].GetBuildId()},
		"[STATE_READY 4096 2 b1]")
}

func TestWhatALaterReleaseWroteIsNotApplied(t *testing.T) {
	empty, _ := proto.Marshal(&directorypb.Change{Format: directorypb.Format}) // and as a snapshot, an empty directory
	for what, data := range map[string][]byte{
		"format": storedtest.LaterMessage(bytes.Clone(empty)),
		"field":  storedtest.UnknownField(bytes.Clone(empty)),
	} {
		result, _ := newState().Apply(&raft.Log{Data: data}).(raftlog.Unreadable)
		if !errors.Is(result.Err, stored.ErrLater) {
			t.Errorf("an entry with a later %s gave %v", what, result.Err)
		}
		if err := newState().Restore(io.NopCloser(bytes.NewReader(data))); !errors.Is(err, stored.ErrLater) {
			t.Errorf("a snapshot with a later %s gave %v", what, err)
		}
	}
}

// The fixture is a snapshot with a registry, voters, a removed member, a reserved region and a drill's report.
func TestMembershipFixtures(t *testing.T) {
	const (
		shared = `version: 4 voters {name: "s1" address: "10.0.0.1:7000"}
			removals {key: "node/sjc/n2" value {role: "node" region: "sjc" name: "n2"
			unix_ms: 1000 forget_unix_ms: 9000 force: true}}
			regions {key: "sjc" value {` + fixtureRegion + ` tenants: "acme" founder: "s1" leaving: "s2"}}`
		registry = `format: 1 signer: "key" vault: "sealed" certificate_seconds: 86400 numbers {key: "sjc-node" value: 2}
			members {key: "n1" value {role: "node" region: "sjc" name: "n1" joined_unix_ms: 500 first_key: "\x01"}}
			sites {key: "sjc" value {region: "sjc" latitude: 37.36 tenants: "acme"}}
			invitations {key: "i1" value {id: "i1" roles: "node" site {region: "sjc"}
			expires_unix_ms: 2000 uses_left: 1 sealed_secrets: "\x02"}}`
	)
	report := api.Drill{
		Format:               1,
		Name:                 "region-loss",
		Region:               "sjc",
		Began:                time.Unix(1700000000, 0).UTC(),
		Passed:               true,
		TimeToRecoverSeconds: 6.5,
		Checks:               []api.DrillCheck{{What: "no create fails", Passed: true}},
		Canaries:             []api.DrillCanary{{Name: "durable-1", Region: "fra"}},
	}
	storedtest.Each(t, "federation-members", directorypb.Format, func(t *testing.T, dir string) {
		d, s := storedtest.Parse[directorypb.Directory](t, shared), newState()
		drill, err := directorypb.NewDrill(report)
		storedtest.Check(t, err)
		d.Format, d.Drills = directorypb.Format, []*directorypb.Drill{drill}
		s.registry = storedtest.Parse[joinpb.Registry](t, registry)
		s.replace(d)
		raftlogtest.Write(t, dir, s, true, []proto.Message{
			&directorypb.Change{Format: directorypb.Format, Kind: &directorypb.Change_Barrier{Barrier: true}},
		})
	}, func(t *testing.T, dir string) {
		s := newState()
		storedtest.Check(t, raftlogtest.Run(t, dir, s, 0, func(*raftlog.Log) {}))
		current, _ := s.get()
		d := proto.CloneOf(current)
		opened, err := d.Drills[0].Open()
		opened.ID, d.Drills = "", nil
		storedtest.Equal(t, []any{opened, err}, []any{report, nil})
		storedtest.Holds(t, d, shared)
		storedtest.Holds(t, s.registry, registry)
	})
}
