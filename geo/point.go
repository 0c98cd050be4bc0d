// Package geo locates clients, and ranks places by their distance.
package geo

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// earthRadiusKm is the mean radius.
const earthRadiusKm = 6371.0088

// A Point is a place on the globe, in degrees.
type Point struct {
	Lat, Lon float64
}

// ParsePoint reads "LAT,LON".
func ParsePoint(text string) (Point, error) {
	latText, lonText, _ := strings.Cut(text, ",")
	lat, latErr := strconv.ParseFloat(strings.TrimSpace(latText), 64)
	lon, lonErr := strconv.ParseFloat(strings.TrimSpace(lonText), 64)
	if latErr != nil || lonErr != nil {
		return Point{}, fmt.Errorf("location %.80q is not LAT,LON in decimal degrees, such as 50.04,8.56", text)
	}
	p := Point{lat, lon}
	if !p.valid() {
		return Point{}, fmt.Errorf("location %.80q is off the globe: "+
			"latitude is from -90 to 90, and longitude from -180 to 180", text)
	}
	return p, nil
}

// valid is false for NaN too.
func (p Point) valid() bool { return math.Abs(p.Lat) <= 90 && math.Abs(p.Lon) <= 180 }

func (p Point) String() string { return fmt.Sprintf("%g,%g", p.Lat, p.Lon) }

// DistanceKm returns the great-circle distance to q, by the haversine formula.
func (p Point) DistanceKm(q Point) float64 {
	const radians = math.Pi / 180
	sinLat := math.Sin((q.Lat - p.Lat) * radians / 2)
	sinLon := math.Sin((q.Lon - p.Lon) * radians / 2)
	h := sinLat*sinLat + math.Cos(p.Lat*radians)*math.Cos(q.Lat*radians)*sinLon*sinLon
	// Rounding can put antipodes just past 1.
	return 2 * earthRadiusKm * math.Asin(math.Sqrt(min(h, 1)))
}

// A Place is something with a position.
type Place interface {
	Position() Point
}

// Rank returns places sorted by their distance from p. Ties keep their order.
func Rank[P Place](p Point, places []P) []P {
	ranked := slices.Clone(places)
	slices.SortStableFunc(ranked, func(a, b P) int {
		return cmp.Compare(p.DistanceKm(a.Position()), p.DistanceKm(b.Position()))
	})
	return ranked
}
