package drill

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"math"
	"strings"
)

//go:embed report.html
var pageText string

var page = template.Must(template.New("report").Parse(pageText))

// The chart's plot, in its own units. Counts are above, and latencies below.
const (
	plotLeft, plotWidth       = 60.0, 880.0
	countTop, countHeight     = 24.0, 200.0
	latencyTop, latencyHeight = 264.0, 140.0
	// decades is how many the latencies span, from a millisecond up.
	decades = 5
)

type chart struct {
	FaultX, FaultWidth float64
	Lines              []line
	Dots               []dot
	Times, Levels      []label
}

type line struct{ Class, Name, Points string }

type dot struct {
	Class, Title string
	X, Y         float64
}

type label struct {
	At   float64
	Text string
}

// WriteHTML writes one page that loads nothing.
func (r Report) WriteHTML(w io.Writer) error {
	return page.Execute(w, struct {
		Report
		Chart chart
	}{r, r.chart()})
}

func (r Report) chart() (c chart) {
	end := 1.0
	most := 1
	for _, call := range r.Calls {
		end = max(end, call.Ended)
		most = max(most, call.Count)
	}
	tenths := func(v float64) float64 { return math.Round(v*10) / 10 }
	x := func(seconds float64) float64 { return tenths(plotLeft + plotWidth*seconds/end) }
	countY := func(count int) float64 { return tenths(countTop + countHeight*(1-float64(count)/float64(most))) }
	latencyY := func(seconds float64) float64 {
		return tenths(latencyTop + latencyHeight*(1-min(math.Log10(max(seconds*1000, 1))/decades, 1)))
	}
	c.FaultX = x(r.FaultAt)
	c.FaultWidth = tenths(x(r.HealAt) - x(r.FaultAt))

	classes := map[string]string{creates: "create"}
	for _, o := range r.Canaries {
		classes[o.Name] = "ordinary"
		if o.Durable {
			classes[o.Name] = "durable"
		}
		var points strings.Builder
		last := 0
		for _, call := range callsOf(r.Calls, o.Name) {
			if call.Error == "" { // as steps, so that an outage is flat
				fmt.Fprintf(&points, "%g,%g %[1]g,%[3]g ", x(call.Ended), countY(last), countY(call.Count))
				last = call.Count
			}
		}
		c.Lines = append(c.Lines, line{classes[o.Name], o.Name, points.String()})
	}
	for _, call := range r.Calls {
		d := dot{Class: classes[call.Canary], X: x(call.Began), Y: latencyY(call.Ended - call.Began)}
		if call.Error != "" {
			d.Class = "failed"
			d.Title = call.Canary + ": " + call.Error
		}
		c.Dots = append(c.Dots, d)
	}
	step := 5 * math.Ceil(end/60)
	for seconds := 0.0; seconds <= end; seconds += step {
		c.Times = append(c.Times, label{x(seconds), fmt.Sprintf("%g s", seconds)})
	}
	c.Levels = []label{{countY(0), "0"}, {countY(most / 2), fmt.Sprint(most / 2)}, {countY(most), fmt.Sprint(most)}}
	for i, text := range []string{"1 ms", "10 ms", "100 ms", "1 s", "10 s"} {
		c.Levels = append(c.Levels, label{latencyY(math.Pow10(i - 3)), text})
	}
	return c
}
