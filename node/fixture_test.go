package node

import (
	"path/filepath"
	"testing"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/stored/storedtest"
)

func TestFixtures(t *testing.T) {
	const (
		membershipText = `store_id: "the-store"`
		catalogueText  = `sync {catalogue_version: 12 scheduler_hosts: "10.0.0.1"
			templates {id: "base" pool_size: 4 spec {cpus: 2 memory_mb: 2048 disk_mb: 8192}}
			built {tenant: "acme" template {id: "b1" pool_size: 1 spec {cpus: 1 image {tenant: "acme" id: "img"}}}
				egress_config {digest: 7}}}`
	)
	storedtest.Each(t, "node", nodepb.Format, func(t *testing.T, dir string) {
		m := storedtest.Parse[nodepb.Membership](t, membershipText)
		c := storedtest.Parse[nodepb.Catalogue](t, catalogueText)
		m.Format, c.Format = nodepb.Format, nodepb.Format
		storedtest.Check(t, stored.Write(filepath.Join(dir, membershipFile), m))
		storedtest.Check(t, stored.Write(filepath.Join(dir, catalogueFile), c))
	}, func(t *testing.T, dir string) {
		m, c := &nodepb.Membership{}, &nodepb.Catalogue{}
		readCatalogue := func() error { return stored.Read(filepath.Join(dir, catalogueFile), c, nodepb.Format) }
		storedtest.Check(t, stored.Read(filepath.Join(dir, membershipFile), m, nodepb.Format))
		storedtest.Check(t, readCatalogue())
		storedtest.Holds(t, m, membershipText)
		storedtest.Holds(t, c, catalogueText)

		storedtest.Edit(t, filepath.Join(dir, membershipFile), storedtest.LaterMessage)
		storedtest.Edit(t, filepath.Join(dir, catalogueFile), storedtest.LaterMessage)
		storedtest.Refused(t, dir, membershipFile, func() error {
			return (&membership{path: filepath.Join(dir, membershipFile)}).recall(t.Context())
		})
		storedtest.Refused(t, dir, catalogueFile, readCatalogue)
	})
}

func TestACommandThatIsNotUnderstoodWhole(t *testing.T) {
	place, sync := &nodepb.Place{SandboxId: "s"}, &nodepb.Sync{}
	command := &nodepb.Command{Kind: &nodepb.Command_Place{Place: place}}
	command.ProtoReflect().SetUnknown(storedtest.UnknownField(nil)) // a hint, such as a trace
	sync.ProtoReflect().SetUnknown(storedtest.UnknownField(nil))
	storedtest.Check(t, checkKnown(command))
	storedtest.Check(t, checkKnown(&nodepb.Command{Kind: &nodepb.Command_Sync{Sync: sync}}))

	place.ProtoReflect().SetUnknown(storedtest.UnknownField(nil))
	storedtest.Equal(t, checkKnown(command),
		"it has field 9999 of skerry.node.v1.Place, which this release does not know: run a later release")
	capture := &nodepb.Job{Kind: &nodepb.Job_Capture{Capture: &nodepb.Capture{Purpose: storedtest.Later}}}
	storedtest.Equal(t, checkKnown(&nodepb.Command{Kind: &nodepb.Command_Job{Job: capture}}),
		"it has value 99 of skerry.node.v1.Capture.Purpose, which this release does not know: run a later release")
}
