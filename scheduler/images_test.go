package scheduler

import (
	"strings"
	"testing"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	skerry "skerry.dev/skerry/sdk/go"
)

// An imageStore plays a region's store, which may have globex's one image. Its node's lock guards it.
type imageStore struct {
	node         *node
	has, refuses bool
}

func playStore(n *node, has bool) *imageStore {
	s := &imageStore{node: n, has: has}
	n.change(func() { n.onJob = s.doJob })
	return s
}

func (s *imageStore) doJob(job *nodepb.Job) *nodepb.Reply {
	reply := &nodepb.Reply{Outcome: accepts}
	switch fetch := job.GetFetchImage(); {
	case fetch != nil:
		s.has = s.has || fetch.Source != nil && !s.refuses
		if !s.has {
			reply.Outcome = nodepb.Outcome_OUTCOME_FAILED
		}
	case job.GetListAfter() != nil && s.has:
		reply.Stored = []*nodepb.StoredRef{nodepb.RefOf(specOf("globex").Image)}
	}
	return reply
}

func (s *imageStore) holds() (has bool) {
	s.node.change(func() { has = s.has })
	return has
}

func (s *imageStore) setRefusing(refuses bool) { s.node.change(func() { s.refuses = refuses }) }

// buildInOwn gives globex a template whose image is only in the region own.
func (w *twoRegions) buildInOwn(pool uint32) (hub *imageStore) {
	hub = playStore(w.hubNode, false)
	playStore(w.ownNode, true)
	add := addBuild("globex", "own")
	add.GetTemplate().GetAdd().Tags = []string{directorypb.DefaultTag}
	add.GetTemplate().GetAdd().PoolSize = pool
	w.own.check(w.operator.Apply(w.own.Context(), add))
	w.own.check(w.operator.Apply(w.own.Context(), finishBuild("globex")))
	w.own.eventually("the gateway knows of the template", func() bool {
		all, _ := w.globex.UsableTemplates(w.own.Context())
		return len(all) > 0 && strings.Contains(describeAll(all), "globex-template ready")
	})
	return hub
}

func describeAll(templates []api.TemplateInfo) (text string) {
	for _, t := range templates {
		text += t.TemplateID + " " + t.BuildStatus + "\n"
	}
	return text
}

func (w *twoRegions) createBuiltIn(region string) error {
	options := skerry.CreateOptions{
		Template: "globex-template", Timeout: time.Hour, Metadata: map[string]string{api.MetadataRegions: region},
	}
	return errOf(w.globex.Create(w.own.Context(), options))
}

func (w *twoRegions) statusOfOwn() *schedulerpb.StatusResponse {
	status, _ := call(w.own, client.Status, &schedulerpb.StatusRequest{WithNodes: true})
	return status
}

func TestARegionFetchesAnImageOnlyForACreateThere(t *testing.T) {
	w := newTwoRegions(t)
	hub := w.buildInOwn(0)
	w.own.check(w.createBuiltIn("own"))
	if hub.holds() {
		t.Error("a region that has no use for the image has fetched it")
	}
	w.own.check(w.createBuiltIn("hub"))
	if !hub.holds() {
		t.Error("a sandbox was made without its image")
	}
}

func TestAPoolBringsItsImageToEveryRegion(t *testing.T) {
	w := newTwoRegions(t)
	w.hub.eventually("hub has the image", w.buildInOwn(1).holds)
}

func TestACreateSaysThatTheOnlyCopyIsOutOfReach(t *testing.T) {
	w := newTwoRegions(t)
	w.buildInOwn(0)
	w.own.stops[0]()
	w.hub.eventually("the error names the region", func() bool {
		err := w.createBuiltIn("hub")
		return err != nil && strings.Contains(err.Error(), "only in a region that is out of service (own)")
	})
}

func TestADrainHandsOverTheOnlyCopyOfAnImage(t *testing.T) {
	w := newTwoRegions(t)
	hub := w.buildInOwn(0)
	hub.setRefusing(true)
	w.own.check(w.admin.DrainRegion(t.Context(), "own", true))
	w.own.eventually("the operator is told why", func() bool {
		status := w.statusOfOwn()
		return status.GetImagesLeft() == 1 && strings.Contains(status.GetStuck()["b"], "globex-template")
	})
	wantRefusal(t, "the removal", w.admin.RemoveRegion(t.Context(), "own", false), "1 images of templates")

	hub.setRefusing(false)
	w.own.eventually("nothing is left", func() bool {
		status := w.statusOfOwn()
		return status != nil && status.ImagesLeft == 0
	})
	if !hub.holds() {
		t.Error("the drain has ended without a second copy")
	}
	w.own.check(w.admin.RemoveRegion(t.Context(), "own", false))
	w.own.check(w.createBuiltIn("hub"))
}

func TestTheOnlyCopyOfAnImageKeepsItsTenantFromLeaving(t *testing.T) {
	w := newTwoRegions(t)
	hub := w.buildInOwn(0)
	hub.setRefusing(true)
	w.reserve("globex")
	w.own.eventually("the operator is told why", func() bool {
		return strings.Contains(w.statusOfOwn().GetStuck()["b"], "globex-template")
	})
	hub.setRefusing(false)
	w.awaitLeaving()
	if !hub.holds() {
		t.Error("the tenant has left without its image")
	}
}
