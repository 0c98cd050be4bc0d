package bench

import (
	"testing"
	"time"
)

func TestPercentilesKeepTheOutliers(t *testing.T) {
	samples := []time.Duration{time.Minute}
	for i := 199; i > 0; i-- {
		samples = append(samples, time.Duration(i)*time.Millisecond)
	}
	if got, want := Summarise("m", samples), (Measure{"m", 200, 100, 190, 198, 60000}); got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}
