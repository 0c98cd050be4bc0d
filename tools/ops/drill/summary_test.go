package drill

import (
	"crypto/rand"
	"fmt"
	"slices"
	"testing"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
)

func TestSummaryHasRates(t *testing.T) {
	report := Report{
		Canaries: []Outcome{{Name: "a", Durable: true}, {Name: "b", Durable: true}, {Name: "c"}},
		Calls: []Call{
			{Canary: "a", Ended: 0.1}, {Canary: "a", Ended: 0.5}, {Canary: "b", Ended: 0.9}, {Canary: "c", Ended: 0.2},
			{Canary: "a", Ended: 1.5, Error: "lost"}, {Canary: creates, Ended: 1.7}, {Canary: "a", Ended: 2.1},
		},
	}
	want := []api.DrillSpan{{Seconds: 1, Durable: 1.5, Ordinary: 1}, {Seconds: 2, Creates: 1, Failed: 1}}
	if got := report.Summary().Load; !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestTheLargestDrillCanBeKept(t *testing.T) {
	var report Report
	for i := range 101 {
		report.Canaries = append(report.Canaries, Outcome{
			Name: fmt.Sprint("durable-", i), SandboxID: rand.Text(), Durable: true, OutageSeconds: float64(i) / 7,
		})
	}
	for i := range 30_000 {
		report.Calls = append(report.Calls, Call{Canary: report.Canaries[i%101].Name, Ended: float64(i) / 41})
	}
	summary := report.Summary()
	kept, err := directorypb.NewDrill(summary)
	if err == nil {
		err = kept.Validate()
	}
	if err != nil || len(summary.Load) > maxSpans {
		t.Errorf("with %d spans: %v", len(summary.Load), err)
	}
}
