package dev

import (
	"strings"
	"testing"
)

func TestNoRegionOfThreeHoldsTheFederation(t *testing.T) {
	for regions := 1; regions <= len(places); regions++ {
		members := plan(Config{Size: Size{Regions: regions, Schedulers: 3, Nodes: 2}})
		if len(members) != 1+regions*5 {
			t.Errorf("%d regions have %d processes", regions, len(members))
		}
		federation := members[0].args[2]
		voters := strings.Count(federation, "-scheduler-")
		if voters < 3 || voters%2 == 0 {
			t.Errorf("%d regions: %s", regions, federation)
		}
		for _, place := range places {
			if regions >= 3 && strings.Count(federation, place.name+"-") > voters/2 {
				t.Errorf("%s has a majority in %s", place.name, federation)
			}
		}
	}
}
