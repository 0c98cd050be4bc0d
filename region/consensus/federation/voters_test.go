package federation

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"skerry.dev/skerry/proto/directorypb"
)

// layout reads schedulers such as "a1* a2 B1". A star is a voter, and a capital a reserved region.
func layout(text string) *directorypb.Directory {
	d := &directorypb.Directory{Regions: map[string]*directorypb.Region{}}
	for name := range strings.FieldsSeq(text) {
		name, isVoter := strings.CutSuffix(name, "*")
		region := name[:1]
		if d.Regions[region] == nil {
			d.Regions[region] = &directorypb.Region{Name: region}
		}
		if region < "a" {
			d.Regions[region].Tenants = []string{"acme"}
		}
		d.Regions[region].Schedulers = append(d.Regions[region].Schedulers, &directorypb.Member{Name: name})
		if isVoter {
			d.Voters = append(d.Voters, &directorypb.Member{Name: name, Region: region})
		}
	}
	return d
}

func namesOf(members []*directorypb.Member) string {
	var names []string
	for _, m := range members {
		names = append(names, m.Name)
	}
	return strings.Join(slices.Sorted(slices.Values(names)), " ")
}

func TestChooseVoters(t *testing.T) {
	for before, want := range map[string]string{
		"a1* a2 a3":                "a1 a2 a3",
		"a1* a2 a3 a4 a5 a6 a7*":   "a1 a2 a3 a4 a7",
		"a1 z1*":                   "z1",
		"a1 a2 a3 z1* z2* z3*":     "a1 z1 z2",
		"a1* a2* a3 b1* c1":        "a1 b1 c1",
		"a1* a2* b1* b2 c1 c2":     "a1 a2 b1 b2 c1",
		"a1 b1* c1* d1* e1* f1*":   "b1 c1 d1 e1 f1",
		"A1* A2* A3* b1":           "b1",
		"A1* A2 B1":                "A1 A2",
		"a1* a2* b1* C1 C2 C3 D1 ": "a1 a2 b1",
	} {
		if got := namesOf(chooseVoters(layout(before))); got != want {
			t.Errorf("%s: got %s, want %s", before, got, want)
		}
	}
}

func TestChosenVotersOutlastAnyRegionAndStayPut(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		var text string
		for region := range 3 + random.IntN(5) {
			for n := range 1 + random.IntN(4) {
				text += fmt.Sprintf("%c%d%s ", 'a'+region, n, []string{"", "", "*"}[random.IntN(3)])
			}
		}
		d := layout(text)
		d.Voters = chooseVoters(d)
		seats := map[string]int{}
		for _, m := range d.Voters {
			seats[m.Region]++
		}
		n := len(d.Voters)
		if n%2 == 0 || slices.Max(slices.Collect(maps.Values(seats))) > n/2 || namesOf(chooseVoters(d)) != namesOf(d.Voters) {
			t.Fatalf("%s: chose %s, and then %s", text, namesOf(d.Voters), namesOf(chooseVoters(d)))
		}
	}
}
