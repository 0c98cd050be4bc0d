package drill

import (
	"math"

	"skerry.dev/skerry/proto/api"
)

// maxSpans keeps the summary of a long drill small.
const maxSpans = 120

// Summary returns the report as a deployment keeps it, with rates in place of the calls.
func (r Report) Summary() api.Drill {
	d := api.Drill{
		Format: api.DrillFormat, Name: r.Drill, Region: r.Region, Fault: r.Fault, Began: r.Began, Passed: r.Passed,
		TimeToRecoverSeconds: r.TimeToRecoverSeconds, WorkLostSeconds: r.WorkLostSeconds,
		Requests: r.Requests, FailedRequests: r.FailedRequests, Creates: r.Creates, FailedCreates: r.FailedCreates,
		FaultAt: r.FaultAt, HealAt: r.HealAt, Load: r.load(),
	}
	for _, check := range r.Checks {
		d.Checks = append(d.Checks, api.DrillCheck(check))
	}
	for _, moment := range r.Timeline {
		d.Timeline = append(d.Timeline, api.DrillMoment(moment))
	}
	for _, o := range r.Canaries {
		d.Canaries = append(d.Canaries, api.DrillCanary{
			Name: o.Name, SandboxID: o.SandboxID, Region: o.Region,
			OutageSeconds: o.OutageSeconds, WorkLostSeconds: o.WorkLostSeconds,
			Requests: o.Requests, FailedRequests: o.FailedRequests,
		})
	}
	return d
}

// load returns the rates of calls in each span of time. It leaves out the last span, which is cut short.
func (r Report) load() []api.DrillSpan {
	end := 0.0
	for _, call := range r.Calls {
		end = max(end, call.Ended)
	}
	durable := map[string]bool{}
	for _, o := range r.Canaries {
		if o.Durable {
			durable[o.Name] = true
		}
	}
	width := max(1, math.Ceil(end/maxSpans))
	spans := make([]api.DrillSpan, int(end/width)+1)
	for _, call := range r.Calls {
		span := &spans[int(call.Ended/width)]
		switch {
		case call.Error != "":
			span.Failed++
		case call.Canary == creates:
			span.Creates++
		case durable[call.Canary]:
			span.Durable += 1 / float64(len(durable))
		default:
			span.Ordinary++
		}
	}
	for i, s := range spans {
		spans[i] = api.DrillSpan{
			Seconds:  float64(i+1) * width,
			Durable:  round(s.Durable / width),
			Ordinary: round(s.Ordinary / width),
			Creates:  round(s.Creates / width),
			Failed:   round(s.Failed / width),
		}
	}
	return spans[:len(spans)-1]
}
