package geo

import (
	"fmt"
	"math"
	"testing"
)

func TestParsePoint(t *testing.T) {
	for text, want := range map[string]Point{"50.04,8.56": {50.04, 8.56}, " -90 , 180 ": {-90, 180}, "0,0": {}} {
		if got, err := ParsePoint(text); err != nil || got != want {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "50", "50,", "1,2,3", "90.01,0", "0,-180.5", "NaN,0", "0,Inf", "50;8"} {
		if got, err := ParsePoint(text); err == nil {
			t.Errorf("%q gave %v", text, got)
		}
	}
}

func TestDistance(t *testing.T) {
	for name, c := range map[string]struct {
		a, b Point
		km   float64
	}{
		"same place":           {Point{12, 34}, Point{12, 34}, 0},
		"London to New York":   {Point{51.5074, -0.1278}, Point{40.7128, -74.006}, 5570},
		"across the date line": {Point{0, 179.5}, Point{0, -179.5}, 111},
		"over the pole":        {Point{89, 0}, Point{89, 180}, 222},
		"antipodes":            {Point{37.36, -121.93}, Point{-37.36, 58.07}, 20015},
	} {
		if there, back := c.a.DistanceKm(c.b), c.b.DistanceKm(c.a); math.Round(there) != c.km || there != back {
			t.Errorf("%s: %f km there and %f back, want %.0f", name, there, back, c.km)
		}
	}
}

type city struct {
	name string
	at   Point
}

func (c city) Position() Point { return c.at }
func (c city) String() string  { return c.name }

func TestRank(t *testing.T) {
	cities := []city{{"far", Point{0, 100}}, {"west", Point{0, 170}}, {"east", Point{0, -175}}, {"twin", Point{0, -175}}}
	if got := fmt.Sprint(Rank(Point{0, 180}, cities), cities); got != "[east twin west far] [far west east twin]" {
		t.Error(got)
	}
}
