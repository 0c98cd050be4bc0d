package bench

// A Report is the result of a run.
type Report struct {
	Template string    `json:"template"`
	Runtime  string    `json:"runtime"`
	Measures []Measure `json:"measures"`
	Targets  []Target  `json:"targets"`
	Figures  []Figure  `json:"figures,omitempty"`
}

// A Figure is a single result that has no limit.
type Figure struct {
	Name  string  `json:"name"`
	Unit  string  `json:"unit"`
	Value float64 `json:"value"`
}

// A Target compares a result with its limit in this run.
type Target struct {
	Name  string  `json:"name"`
	Rule  string  `json:"rule"`
	Unit  string  `json:"unit"`
	Value float64 `json:"value"`
	Limit float64 `json:"limit"`
	Met   bool    `json:"met"`
}

// addMeasures summarises the named samples, and returns the median of each in milliseconds.
func (r *Report) addMeasures(taken samples, suffix string, names ...string) map[string]float64 {
	p50 := map[string]float64{}
	for _, name := range names {
		measure := Summarise(name+suffix, taken[name])
		r.Measures = append(r.Measures, measure)
		p50[name] = measure.P50
	}
	return p50
}

func (r *Report) addTarget(name, rule, unit string, value, limit float64) {
	target := Target{Name: name, Rule: rule, Unit: unit, Value: value, Limit: limit, Met: value <= limit}
	r.Targets = append(r.Targets, target)
}

func (r *Report) addFigure(name, unit string, value float64) {
	r.Figures = append(r.Figures, Figure{Name: name, Unit: unit, Value: value})
}
