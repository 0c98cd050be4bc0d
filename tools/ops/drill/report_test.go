package drill

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"skerry.dev/skerry/proto/api"
)

// callsFrom makes one call a second, with these answers. x is a failure.
func callsFrom(answers string) (calls []Call) {
	for i, answer := range strings.Fields(answers) {
		call := Call{Canary: "c", Began: float64(i), Ended: float64(i) + 0.5}
		call.Count, _ = strconv.Atoi(answer)
		if answer == "x" {
			call.Error = "<script>"
		}
		calls = append(calls, call)
	}
	return calls
}

func TestMeasure(t *testing.T) {
	for answers, want := range map[string]string{
		"1 2 3 4 5":       "outage 1, lost 0 calls in 0, failed 0, jumped false",
		"1 2 3 x x 5 6":   "outage 3, lost 0 calls in 0, failed 2, jumped false", // one was made, though it failed
		"1 2 3 x 2 3":     "outage 2, lost 2 calls in 1.5, failed 1, jumped false",
		"1 2 3 x 6":       "outage 2, lost 0 calls in 0, failed 1, jumped true",
		"1 2 3 2 4":       "outage 1, lost 2 calls in 1.5, failed 0, jumped true", // the stale copy answers
		"1 2 3 x x x x x": "outage 7.5, lost 0 calls in 0, failed 5, jumped false",
	} {
		o := measure(callsFrom(answers), 2.5, 10)
		got := fmt.Sprintf("outage %g, lost %d calls in %g, failed %d, jumped %v",
			o.OutageSeconds, o.CallsLost, o.WorkLostSeconds, o.FailedRequests, o.jumped)
		if got != want {
			t.Errorf("%s: got %s, want %s", answers, got, want)
		}
	}
}

func TestJudgeFailsOnlyTheBrokenPromise(t *testing.T) {
	canary := func(o Outcome) Report { return Report{Canaries: []Outcome{o}} }
	for name, c := range map[string]struct {
		drill  string
		report Report
		fails  string // part of the one check that fails, or "" if none does
	}{
		"work within the interval": {api.FaultRegionLoss, Report{WorkLostSeconds: 15}, ""},
		"more work than that":      {api.FaultRegionLoss, Report{WorkLostSeconds: 16}, "at most the interval"},
		"any work at an election":  {api.FaultLeaderLoss, Report{WorkLostSeconds: 1}, "no work is lost"},
		"a slow recovery":          {api.FaultNodeLoss, Report{TimeToRecoverSeconds: 21}, "answers again within"},
		"the only gateway":         {api.FaultGatewayLoss, Report{TimeToRecoverSeconds: 21, FailedCreates: 1}, ""},
		"a lost checkpoint":        {api.FaultRegionLoss, canary(Outcome{lostCheckpoint: true}), "acknowledged checkpoint"},
		"a second copy":            {api.FaultRegionLoss, canary(Outcome{jumped: true}), "no stale copy"},
		"a canary that stays":      {api.FaultEvacuate, canary(Outcome{Region: "sjc"}), "has left sjc"},
		"a rewound ordinary one":   {api.FaultRegionLoss, canary(Outcome{CallsLost: 1}), "ordinary canary"},
	} {
		r := &run{
			Config: Config{Name: c.drill, Interval: 10 * time.Second, Within: 20 * time.Second},
			plan:   Plan{Region: "sjc"},
		}
		for _, check := range r.judge(c.report, true) {
			shouldFail := c.fails != "" && strings.Contains(check.What, c.fails)
			if check.Passed == shouldFail {
				t.Errorf("%s: got %+v", name, check)
			}
			if shouldFail {
				c.fails = ""
			}
		}
		if c.fails != "" {
			t.Errorf("%s: no check mentions %q", name, c.fails)
		}
	}
}

func TestThePageKeepsTextAsText(t *testing.T) {
	var page strings.Builder
	report := Report{Plan: Plan{Fault: "<script>"}, Canaries: []Outcome{{Name: "c"}}, Calls: callsFrom("1 x 2")}
	err := report.WriteHTML(&page)
	if err != nil || strings.Contains(page.String(), "<script") || strings.Count(page.String(), "<circle") != 3 {
		t.Errorf("%v: %s", err, &page)
	}
}

func TestTheFiguresLeaveNoCanaryOut(t *testing.T) {
	report := Report{Requests: 178, FailedRequests: 3, Canaries: []Outcome{
		{Durable: true, Requests: 178, FailedRequests: 3},
		{Requests: 76, FailedRequests: 7},
	}}
	var page strings.Builder
	if err := report.WriteHTML(&page); err != nil {
		t.Fatal(err)
	}
	for kind, share := range map[string]string{
		"all canaries":     "10 of 254",
		"durable canaries": "3 of 178",
		"ordinary canary":  "7 of 76",
	} {
		if !strings.Contains(page.String(), "Failed requests, "+kind+"</dt><dd>"+share) {
			t.Errorf("the figures lack %s for %s: %v", share, kind, report.Figures())
		}
	}
}
