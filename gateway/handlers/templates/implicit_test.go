package templates

import (
	"strings"
	"testing"

	"skerry.dev/skerry/proto/directorypb"
)

func TestADigestIsPulledAgainOnlyIfItsRegionIsLost(t *testing.T) {
	d := &directorypb.Directory{
		Regions:       map[string]*directorypb.Region{"up": {}, "down": {}},
		LeaseStatuses: map[string]*directorypb.LeaseStatus{"down": {Down: true}},
	}
	digest := "python@sha256:" + strings.Repeat("a", 64)
	for region, want := range map[string]bool{"up": false, "down": true, "removed": true} {
		ready := &directorypb.Build{Region: region}
		if mayNeedPull(d, digest, ready) != want || !mayNeedPull(d, "python:3", ready) {
			t.Errorf("an image that region %s has pulled is misjudged", region)
		}
	}
}
