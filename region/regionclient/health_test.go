package regionclient

import (
	"strings"
	"testing"
	"time"
)

// Events: + a good probe, - a bad one, ! a failed request, z two quiet minutes.
// Below them, the health after each: H or _.
func TestHealth(t *testing.T) {
	for name, c := range map[string][2]string{
		"a new region is used at once": {"--+", "__H"},
		"a lost probe changes nothing": {"+--+--+", "HHHHHHH"},
		"three in a row do":            {"+---", "HHH_"},
		"one failed request does":      {"+!", "H_"},
		"it is slow to rise":           {"+!+++-++++", "H________H"},
		"and slower if it falls again": {"+!++++!++++++++", "H____H________H"},
		"until it has been steady":     {"+!++++z!++++", "H____HH____H"},
		"a region that alternates stays down": {
			"+!" + strings.Repeat("++-", 10), "H_" + strings.Repeat("___", 10),
		},
	} {
		var h health
		var got []byte
		now := time.Unix(1e9, 0)
		for _, event := range c[0] {
			now = now.Add(probeInterval)
			switch event {
			case '+':
				h.probeSucceeded(now)
			case '-':
				h.probeFailed(now, probesToFall)
			case '!':
				h.fall(now)
			case 'z':
				now = now.Add(2 * time.Minute)
			}
			got = append(got, map[bool]byte{true: 'H', false: '_'}[h.healthy])
		}
		if string(got) != c[1] {
			t.Errorf("%s:\nevents %s\n   got %s\n  want %s", name, c[0], got, c[1])
		}
	}
}
