package networkpb

import "testing"

func TestIsWithin(t *testing.T) {
	policy := func(allow, deny []string) *Egress {
		lists, err := NewLists(allow, deny)
		if err != nil {
			t.Fatal(err)
		}
		return &Egress{Lists: lists}
	}
	everything := []string{Everything.String()}
	var open *Egress
	offline := &Egress{Offline: true}
	one, two := policy([]string{"a.test"}, everything), policy([]string{"a.test", "b.test"}, everything)
	onlyAllows, denies := policy([]string{"a.test"}, nil), policy(nil, []string{"c.test"})

	for name, c := range map[string]struct {
		own, other *Egress
		want       bool
	}{
		"open, of open":               {open, open, true},
		"any, of open":                {two, open, true},
		"open, of offline":            {open, offline, false},
		"offline, of any":             {offline, one, true},
		"a list, of offline":          {one, offline, false},
		"fewer hosts":                 {one, two, true},
		"more hosts":                  {two, one, false},
		"open, of a denial":           {open, denies, false},
		"the same denial":             {denies, denies, true},
		"open, of only allowed hosts": {open, onlyAllows, false},
		"the same allowed hosts":      {onlyAllows, one, true},
	} {
		if got := c.own.IsWithin(c.other); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
