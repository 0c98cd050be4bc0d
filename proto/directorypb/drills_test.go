package directorypb

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	"skerry.dev/skerry/proto/api"
)

func pack(t *testing.T, report api.Drill) *Drill {
	t.Helper()
	drill, err := NewDrill(report)
	if err != nil {
		t.Fatal(err)
	}
	return drill
}

func TestKeepsTheLatestDrillsOnce(t *testing.T) {
	var kept []*Drill
	for i := range 2 * (MaxDrills + 3) {
		kept = WithDrill(kept, pack(t, api.Drill{Format: api.DrillFormat, Name: fmt.Sprint(i / 2)}))
	}
	oldest, err := kept[0].Open()
	if len(kept) != MaxDrills || oldest.Name != "3" || oldest.ID != kept[0].Id || err != nil {
		t.Errorf("%d are kept, from %+v (%v)", len(kept), oldest, err)
	}
}

func TestRefusesALaterOrALargeDrill(t *testing.T) {
	_, err := pack(t, api.Drill{Format: api.DrillFormat + 1}).Open()
	if err == nil || !strings.Contains(err.Error(), "later release") {
		t.Errorf("a later format: got %v", err)
	}
	large := api.Drill{Format: api.DrillFormat}
	for range 2000 {
		large.Timeline = append(large.Timeline, api.DrillMoment{What: rand.Text()})
	}
	if err := (&Change{Kind: &Change_AddDrill{AddDrill: pack(t, large)}}).Validate(); err == nil {
		t.Error("a large report is taken")
	}
}
