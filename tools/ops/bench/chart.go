package bench

import (
	"bytes"
	"cmp"
	"fmt"
	"html"
	"math"
	"slices"
)

// The chart's layout, in pixels.
const (
	chartLeft, chartTop = 270, 56
	perDecade, perRow   = 170, 26
	decades             = 3 // from 1 ms
)

// Chart draws the measures of under a second as SVG, each from its median to its p99.
func (r *Report) Chart() []byte {
	measures := slices.DeleteFunc(slices.Clone(r.Measures), func(m Measure) bool {
		return m.P99 >= 1000 || m.Samples < r.Measures[0].Samples
	})
	slices.SortStableFunc(measures, func(a, b Measure) int { return cmp.Compare(a.P50, b.P50) })
	x := func(ms float64) float64 { return chartLeft + perDecade*max(0, math.Log10(ms)) }
	width := chartLeft + decades*perDecade + 40
	bottom := chartTop + perRow*len(measures)

	var svg bytes.Buffer
	add := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	add(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" `+
		`font-family="sans-serif" font-size="13" fill="#1f2933">`, width, bottom+30)
	add(`<rect width="100%%" height="100%%" fill="#fff"/>`)
	add(`<text x="12" y="24" font-weight="bold">%s on %s: p50 (dot) to p99 (end of line), in ms</text>`,
		html.EscapeString(r.Template), html.EscapeString(r.Runtime))
	for _, ms := range []float64{1, 3, 10, 30, 100, 300, 1000} {
		add(`<path d="M%.0f %dV%d" stroke="#e1e5e9"/>`, x(ms), chartTop-perRow/2, bottom-perRow/2)
		add(`<text x="%.0f" y="%d" text-anchor="middle">%.0f</text>`, x(ms), bottom+6, ms)
	}
	for i, m := range measures {
		y := chartTop + perRow*i
		add(`<text x="%d" y="%d" text-anchor="end">%s</text>`, chartLeft-14, y+4, html.EscapeString(m.Name))
		add(`<path d="M%.1f %dH%.1f" stroke="#0f766e" stroke-width="3"/>`, x(m.P50), y, x(m.P99))
		add(`<circle cx="%.1f" cy="%d" r="5" fill="#0f766e"/>`, x(m.P50), y)
		add(`<text x="%.1f" y="%d">%.1f – %.1f</text>`, x(m.P99)+10, y+4, m.P50, m.P99)
	}
	add(`</svg>`)
	return svg.Bytes()
}
