package trends

import (
	"math"
	"testing"
	"time"

	"skerry.dev/skerry/proto/api"
)

var start = time.Unix(1_800_000_000, 0)

func TestPercentilesAreOfAllCreatesInAStep(t *testing.T) {
	var h History
	fra := []api.RegionOverview{{Name: "fra", Answered: true}}
	// An average of the two samples' medians would be near 50 ms.
	for range 90 {
		h.Created("fra", 4*time.Millisecond)
	}
	h.Sample(start, fra)
	for range 10 {
		h.Created("fra", 100*time.Millisecond)
	}
	h.Sample(start.Add(Step), fra)

	points := h.Read(start.Add(Step), Span).Regions["fra"]
	if len(points) != 1 {
		t.Fatalf("got %+v, want one point", points)
	}
	if p := points[0]; p.Creates != 100 || math.Abs(p.CreateP50Ms/4-1) > 0.03 || math.Abs(p.CreateP95Ms/100-1) > 0.03 {
		t.Errorf("got %+v, want 100 creates of 4 and 100 ms", p)
	}
}

func TestKeepsAnHourWithItsPeaksAndOutages(t *testing.T) {
	var h History
	now := start
	for i := range 2000 {
		now = now.Add(Step)
		region := api.RegionOverview{Name: "fra", Answered: i != 1500}
		if i == 1700 {
			region.Running = 7
		}
		h.Sample(now, []api.RegionOverview{region})
	}
	if kept := len(h.samples["fra"]); kept != 720 {
		t.Errorf("%d samples are kept, want 720", kept)
	}
	points := h.Read(now, Span).Regions["fra"]
	outages := 0
	peaks := 0
	for _, p := range points {
		if !p.Answered {
			outages++
		}
		peaks += int(p.Running)
	}
	if len(points) > maxPoints+1 || outages != 1 || peaks != 7 {
		t.Errorf("got %d points, %d outages and peaks of %d", len(points), outages, peaks)
	}
	if got := len(h.Read(now, time.Minute).Regions["fra"]); got != 13 {
		t.Errorf("a minute has %d points, want 13", got)
	}
}

func TestForgetsARemovedRegion(t *testing.T) {
	var h History
	h.Sample(start, []api.RegionOverview{{Name: "fra"}, {Name: "sin"}})
	h.Sample(start.Add(Step), []api.RegionOverview{{Name: "fra"}})
	if got := h.Read(start.Add(Step), Span).Regions; len(got) != 1 || got["fra"] == nil {
		t.Errorf("got %v, want only fra", got)
	}
}
