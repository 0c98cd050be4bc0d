package bench

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// A benchmark measures one subject, and adds its results to a report.
type benchmark interface {
	run(context.Context, *Report) error
}

// An environment is what a run offers its benchmarks. Each copies out the fields that it needs.
type environment struct {
	cfg           Config
	deployment    *deployment
	baseline      baseline
	world         world
	sdk           jsSDK
	isolateMemory *isolateMemory
}

// Flags that only some parts need.
const (
	sdkFlag     = "--js-sdk"
	worldFlag   = "--world"
	metricsFlag = "--metrics-url"
	workerdFlag = "--workerd"
)

// A part is a benchmark as --parts names it.
type part struct {
	name  string
	build func(environment) benchmark
	needs []string // flags
}

var parts = []part{
	{"workerd", newWorkerdBench, []string{worldFlag, workerdFlag}},
	{"isolates", newIsolatesBench, []string{sdkFlag, worldFlag}},
	{"latency", newLatencyBench, nil},
	{"sdk", newSDKBench, []string{sdkFlag}},
	{"tools", newToolsBench, nil},
	{"refill", newRefillBench, nil},
	{"copies", newCopiesBench, []string{sdkFlag}},
	{"copies-large", newLargeCopiesBench, []string{sdkFlag, worldFlag}},
	{"copies-idle", newIdleCopiesBench, []string{worldFlag}},
	{"rewrite", newRewriteBench, []string{sdkFlag}},
	{"burst", newBurstBench, []string{sdkFlag}},
	{"files", newFilesBench, []string{worldFlag}},
	{"memory", newMemoryBench, nil},
	{"downloads", newDownloadsBench, nil},
	{"state", newStateBench, nil},
	{"timeline", newTimelineBench, nil},
	{"durable", newDurableBench, []string{worldFlag}},
	{"move", newMoveBench, nil},
	{"builds", newBuildsBench, []string{worldFlag}},
	{"density", newDensityBench, []string{worldFlag}},
	{"churn", newChurnBench, []string{worldFlag, metricsFlag}},
}

// Parts names all that can be measured, in the order of a run.
func Parts() (names []string) {
	for _, p := range parts {
		names = append(names, p.name)
	}
	return names
}

// usesTemplate reports whether any chosen part measures Template. Those for isolates have their own.
func (c Config) usesTemplate() bool {
	return slices.ContainsFunc(c.Parts, func(name string) bool { return name != "isolates" && name != "workerd" })
}

// Check returns an error unless each of the chosen parts can be run.
func (c Config) Check() error {
	given := map[string]string{sdkFlag: c.JSSDK, worldFlag: c.World, metricsFlag: c.MetricsURL, workerdFlag: c.Workerd}
	for _, name := range c.Parts {
		i := slices.Index(Parts(), name)
		if i < 0 {
			return fmt.Errorf("there is no part %q; choose from %s", name, strings.Join(Parts(), ", "))
		}
		for _, flag := range parts[i].needs {
			if given[flag] == "" {
				return fmt.Errorf("the part %s needs %s", name, flag)
			}
		}
	}
	return nil
}
