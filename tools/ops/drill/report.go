package drill

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"skerry.dev/skerry/proto/api"
)

// ReportFormat is the version of Report.
const ReportFormat = 1

// copyAllowance is how long a checkpoint may take to reach its standby.
const copyAllowance = 5 * time.Second

// A Report is what a drill has found. Its times are seconds since it began.
type Report struct {
	Format int `json:"format"`
	Plan
	Began  time.Time `json:"began"`
	Passed bool      `json:"passed"`
	Checks []Check   `json:"checks"`

	// These two are of the durable canary that fared worst.
	TimeToRecoverSeconds float64 `json:"timeToRecoverSeconds"`
	WorkLostSeconds      float64 `json:"workLostSeconds"`
	// Requests are to the durable canaries.
	Requests       int `json:"requests"`
	FailedRequests int `json:"failedRequests"`
	Creates        int `json:"creates"`
	FailedCreates  int `json:"failedCreates"`

	FaultAt  float64   `json:"faultAt"`
	HealAt   float64   `json:"healAt"`
	Timeline []Moment  `json:"timeline"`
	Canaries []Outcome `json:"canaries"`
	Calls    []Call    `json:"calls"`
}

// A Figure is one of a report's headline results. Its name says what it covers.
type Figure struct{ Name, Value string }

// Figures returns the headline results. Their counts of requests add up to the canaries' own.
func (r Report) Figures() []Figure {
	var requests, failed int
	for _, o := range r.Canaries {
		if !o.Durable {
			requests += o.Requests
			failed += o.FailedRequests
		}
	}
	return []Figure{
		{"Time to recover, worst durable canary", fmt.Sprintf("%.1f s", r.TimeToRecoverSeconds)},
		{"Work lost, worst durable canary", fmt.Sprintf("%.1f s", r.WorkLostSeconds)},
		{"Failed requests, all canaries", fmt.Sprintf("%d of %d", r.FailedRequests+failed, r.Requests+requests)},
		{"Failed requests, durable canaries", fmt.Sprintf("%d of %d", r.FailedRequests, r.Requests)},
		{"Failed requests, ordinary canary", fmt.Sprintf("%d of %d", failed, requests)},
		{"Failed creates", fmt.Sprintf("%d of %d", r.FailedCreates, r.Creates)},
	}
}

// A Moment is an entry of the timeline.
type Moment struct {
	Seconds float64 `json:"seconds"`
	What    string  `json:"what"`
}

// A Check is one condition for passing.
type Check struct {
	What   string `json:"what"`
	Passed bool   `json:"passed"`
}

// An Outcome is what one canary went through.
type Outcome struct {
	Name      string `json:"name"`
	SandboxID string `json:"sandboxID"`
	Durable   bool   `json:"durable"`
	// Region is where it was at the end.
	Region string `json:"region"`
	// OutageSeconds is its longest time without an answer, from the fault on.
	OutageSeconds float64 `json:"outageSeconds"`
	// WorkLostSeconds is from the first call that it forgot to the last.
	WorkLostSeconds float64     `json:"workLostSeconds"`
	CallsLost       int         `json:"callsLost"`
	Requests        int         `json:"requests"`
	FailedRequests  int         `json:"failedRequests"`
	Events          []api.Event `json:"events"`

	// lowest is the count that it went back to, or MaxInt.
	lowest int
	// jumped says that its count has risen by more than the calls that were made.
	jumped bool
	// lostCheckpoint says that it went back to before its acknowledged checkpoint.
	lostCheckpoint bool
}

func round(seconds float64) float64 { return math.Round(seconds*1000) / 1000 }

// measure reads one canary's calls, which are in order.
func measure(calls []Call, faultAt, endAt float64) Outcome {
	o := Outcome{Requests: len(calls), lowest: math.MaxInt}
	var kept []Call // the answers that it has not forgotten
	unanswered := 0 // since the last answer; each of these calls may have been made all the same
	quietSince := faultAt
	for _, call := range calls {
		if call.Error != "" {
			o.FailedRequests++
			unanswered++
			continue
		}
		if len(kept) > 0 && call.Count > kept[len(kept)-1].Count+unanswered+1 {
			o.jumped = true
		}
		if i := slices.IndexFunc(kept, func(c Call) bool { return c.Count >= call.Count }); i >= 0 {
			o.CallsLost += len(kept) - i
			o.lowest = min(o.lowest, call.Count-1)
			o.WorkLostSeconds = round(o.WorkLostSeconds + kept[len(kept)-1].Ended - kept[i].Began)
			kept = kept[:i]
		}
		kept = append(kept, call)
		unanswered = 0
		o.OutageSeconds = max(o.OutageSeconds, call.Ended-quietSince)
		quietSince = max(call.Ended, faultAt)
	}
	if unanswered > 0 {
		o.OutageSeconds = max(o.OutageSeconds, endAt-quietSince)
	}
	o.OutageSeconds = round(o.OutageSeconds)
	return o
}

// callsOf returns the calls of one canary, or the creates.
func callsOf(all []Call, name string) []Call {
	return slices.DeleteFunc(slices.Clone(all), func(c Call) bool { return c.Canary != name })
}

func (r *run) report(ctx context.Context, whole bool) Report {
	report := Report{
		Format:   ReportFormat,
		Plan:     r.plan,
		Began:    r.began.UTC(),
		FaultAt:  r.faultAt,
		HealAt:   r.healAt,
		Timeline: r.timeline,
		Calls:    r.calls,
	}
	for _, call := range callsOf(r.calls, creates) {
		report.Creates++
		if call.Error != "" {
			report.FailedCreates++
		}
	}
	for _, c := range r.canaries {
		o := r.outcome(ctx, c)
		report.Canaries = append(report.Canaries, o)
		if c.durable {
			report.TimeToRecoverSeconds = max(report.TimeToRecoverSeconds, o.OutageSeconds)
			report.WorkLostSeconds = max(report.WorkLostSeconds, o.WorkLostSeconds)
			report.Requests += o.Requests
			report.FailedRequests += o.FailedRequests
		}
	}
	report.Checks = r.judge(report, whole)
	report.Passed = !slices.ContainsFunc(report.Checks, func(c Check) bool { return !c.Passed })
	return report
}

func (r *run) outcome(ctx context.Context, c *canary) Outcome {
	o := measure(callsOf(r.calls, c.name), r.faultAt, r.now())
	o.Name = c.name
	o.SandboxID = c.sandbox.SandboxID
	o.Durable = c.durable
	o.lostCheckpoint = c.durable && o.lowest < c.safe
	if now, err := r.Client.Get(ctx, o.SandboxID); err == nil {
		o.Region = now.Region
		o.Events, _ = now.Events(ctx) // they are only for show
	}
	return o
}

// judge returns the conditions for passing this kind of drill. whole says that the deployment came back after the heal.
func (r *run) judge(report Report, whole bool) (checks []Check) {
	check := func(passed bool, format string, args ...any) {
		checks = append(checks, Check{What: fmt.Sprintf(format, args...), Passed: passed})
	}
	noCanary := func(fails func(Outcome) bool) bool { return !slices.ContainsFunc(report.Canaries, fails) }

	if r.hasGateway() {
		check(report.TimeToRecoverSeconds <= r.Within.Seconds(), "every durable canary answers again within %s", r.Within)
	}
	if r.Name != api.FaultGatewayLoss {
		check(report.FailedCreates == 0, "no create fails")
	}
	switch r.Name {
	case RollingRestart:
		check(noCanary(func(o Outcome) bool { return o.FailedRequests > 0 || len(o.Events) > 0 }),
			"no call fails, and no canary is moved or restored")
		check(report.WorkLostSeconds == 0, "no work is lost")
	case api.FaultLeaderLoss, api.FaultEvacuate:
		check(report.FailedRequests == 0, "no call to a durable canary fails")
		check(report.WorkLostSeconds == 0, "no work is lost")
	case api.FaultGatewayLoss:
		check(report.WorkLostSeconds == 0, "no work is lost")
	default:
		check(report.WorkLostSeconds <= (r.Interval+copyAllowance).Seconds(),
			"the work lost is at most the interval of %s, and %s to copy", r.Interval, copyAllowance)
		check(noCanary(func(o Outcome) bool { return o.lostCheckpoint }),
			"nothing from before an acknowledged checkpoint is lost")
	}
	if r.Name == api.FaultEvacuate {
		check(noCanary(func(o Outcome) bool { return o.Region == r.plan.Region }), "every canary has left %s", r.plan.Region)
	}
	check(noCanary(func(o Outcome) bool { return o.jumped }), "no call is made twice, and no stale copy answers")
	check(whole && noCanary(func(o Outcome) bool { return !o.Durable && o.CallsLost > 0 }),
		"after the heal the region is healthy, and the ordinary canary has all its state")
	return checks
}
