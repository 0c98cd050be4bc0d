package instance

import (
	"os"
	"path/filepath"
	"testing"

	"skerry.dev/skerry/node/host/network"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/stored/storedtest"
)

const (
	fixtureSpec = `spec {cpus: 2 memory_mb: 2048 disk_mb: 8192}
		platform {runtime: "gvisor" version: "v1" cpu: "x86"} images {root: "r" guest: "g"} `
	fixturePlace = `sandbox_id: "box" epoch: 3 tenant: "acme" template_id: "base"
		env {key: "A" value: "1"} durable: true egress_config {digest: 1}
		volumes {mounts {volume_id: "vol" node: "n1"}}`
	fixtureEgress = `digest: 2 directory_version: 12 ceiling {deny: "10.0.0.0/8"} secrets {key: "token" value: "\x01"}
		network {version: 1 egress {lists {allow: "pypi.example"}
			rules {host: "api.example" headers {name: "Authorization" sealed: "\x01"}}}}`
	fixtureLog = `dropped: 1 contacts {protocol: "tls" name: "pypi.example" address: "192.0.2.1" port: 443
		allowed: true count: 2 first_unix_ms: 1000 last_unix_ms: 2000}`
)

func fixtureInstance(dir string) *Instance {
	return &Instance{dir: machineDir(filepath.Join(dir, machinesDir, "m1")), slot: &network.Slot{}}
}

func TestClaimFixtures(t *testing.T) {
	storedtest.Each(t, "claim", nodepb.Format, func(t *testing.T, dir string) {
		in, like := fixtureInstance(dir), storedtest.Parse[nodepb.Claim](t, fixtureSpec)
		in.spec, in.platform, in.images = like.Spec, like.Platform, like.Images
		storedtest.Check(t, os.MkdirAll(string(in.dir), 0o700))
		storedtest.Check(t, in.Claim(storedtest.Parse[nodepb.Place](t, fixturePlace), 5))
		config := storedtest.Parse[networkpb.EgressConfig](t, fixtureEgress)
		apply := &nodepb.ApplyEgress{SandboxId: "box", Epoch: 3, EgressConfig: config}
		storedtest.Check(t, in.dir.writeEgressConfig(apply))
	}, func(t *testing.T, dir string) {
		in := fixtureInstance(dir)
		claim, err := ReadClaim(string(in.dir))
		storedtest.Check(t, err)
		storedtest.Holds(t, claim, fixtureSpec+`term: 5 place {`+fixturePlace+`}`)
		storedtest.Holds(t, in.dir.readEgressConfig(claim.Place), fixtureEgress)

		for _, file := range []string{claimFile, egressConfigFile} {
			for _, edit := range []func([]byte) []byte{storedtest.LaterMessage, storedtest.UnknownField} {
				undo := storedtest.Edit(t, in.dir.path(file), edit)
				storedtest.Refused(t, dir, in.dir.path(file), func() error { _, err := ReadClaim(string(in.dir)); return err })
				undo()
			}
		}
	})
}

func TestEgressLogFixtures(t *testing.T) {
	storedtest.Each(t, "egress-log", networkpb.Format, func(t *testing.T, dir string) {
		in, log := fixtureInstance(dir), storedtest.Parse[networkpb.Log](t, fixtureLog)
		log.Format = networkpb.Format
		storedtest.Check(t, os.MkdirAll(string(in.dir), 0o700))
		storedtest.Check(t, in.dir.replace(egressLogFile, log))
	}, func(t *testing.T, dir string) {
		in, log := fixtureInstance(dir), &networkpb.Log{}
		storedtest.Check(t, stored.Read(in.dir.path(egressLogFile), log, networkpb.Format))
		storedtest.Holds(t, log, fixtureLog)

		storedtest.Edit(t, in.dir.path(egressLogFile), storedtest.LaterMessage)
		storedtest.Refused(t, dir, egressLogFile, func() error { _, err := ReadClaim(string(in.dir)); return err })
	})
}

func TestHostFixtures(t *testing.T) {
	const (
		host = `cpu_cgroup: "/sys/fs/cgroup/cpu/skerry-0"
			memory_cgroup: "/sys/fs/cgroup/memory/skerry-0"
			pids_cgroup: "/sys/fs/cgroup/pids/skerry-0"`
		snapshot = fixtureSpec + `memory_mb: 40 mark: "booted"`
	)
	storedtest.Each(t, "host", nodepb.Format, func(t *testing.T, dir string) {
		h, s := storedtest.Parse[nodepb.Host](t, host), storedtest.Parse[nodepb.Snapshot](t, snapshot)
		h.Format, s.Format = nodepb.Format, nodepb.Format
		storedtest.Check(t, stored.Write(filepath.Join(dir, hostFile), h))
		storedtest.Check(t, stored.Write(filepath.Join(dir, manifestFile), s))
	}, func(t *testing.T, dir string) {
		h := &nodepb.Host{}
		storedtest.Check(t, stored.Read(filepath.Join(dir, hostFile), h, nodepb.Format))
		storedtest.Holds(t, h, host)
		s, err := readSnapshot(dir)
		storedtest.Check(t, err)
		storedtest.Holds(t, s.Snapshot, snapshot)

		storedtest.Edit(t, filepath.Join(dir, hostFile), storedtest.LaterMessage)
		storedtest.Edit(t, filepath.Join(dir, manifestFile), storedtest.LaterMessage)
		storedtest.Refused(t, dir, hostFile, func() error { _, _, err := findGroups(dir); return err })
		storedtest.Refused(t, dir, manifestFile, func() error { _, err := readSnapshot(dir); return err })
	})
}
