package join

import (
	"testing"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/identity/identitytest"
)

func TestASchedulerThatHasMovedGivesItsNewAddress(t *testing.T) {
	issue := identitytest.NewIssuer(t)
	stale := &directorypb.Directory{
		Regions: map[string]*directorypb.Region{
			"fra": {Schedulers: []*directorypb.Member{{Name: "s1", Address: "127.0.0.1:7400"}}},
		},
	}
	service := &Service{
		address:   "127.0.0.2:7400",
		creds:     issue(identity.Scheduler, "fra", "s1"),
		directory: func() *directorypb.Directory { return stale },
	}
	reply, err := service.Check(t.Context(), &joinpb.CheckRequest{
		Certificate: issue(identity.Node, "fra", "n1").Certificate(),
	})
	if seeds := reply.GetSeeds(); len(seeds) != 1 || seeds[0].Address != service.address {
		t.Errorf("got %v, %v", seeds, err)
	}
}
