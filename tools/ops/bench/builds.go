package bench

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/buildpb"
	"skerry.dev/skerry/proto/ids"
	skerry "skerry.dev/skerry/sdk/go"
)

const (
	oneBuild    = "build of the stock image + 1 MB"
	firstCreate = "first create from it"

	buildLimit = 2 * time.Second
	// manyBuildsLimit is for each hundred.
	manyBuildsLimit = 2 * time.Minute
	storedLimitMB   = 1.5
)

// buildsBench times templates that each add a random megabyte to the stock image: one after
// another, and then many at once. No two have a step in common, so the cache saves nothing.
type buildsBench struct {
	deployment     *deployment
	world          world
	rounds, atOnce int
}

func newBuildsBench(e environment) benchmark {
	return buildsBench{deployment: e.deployment, world: e.world, rounds: e.cfg.StateSamples, atOnce: e.cfg.Builds}
}

func (b buildsBench) run(ctx context.Context, report *Report) (err error) {
	ctx, cancel := context.WithTimeout(ctx, partTimeout)
	defer cancel()
	names := make([]string, 1+b.rounds+b.atOnce)
	for i := range names {
		names[i] = "bench-" + ids.Random()
	}
	defer func() { err = errors.Join(err, b.deleteAll(ctx, names)) }()
	// The first build waits until the store has the stock image.
	if err := errors.Join(b.build(ctx, names[0]), b.deployment.awaitAllPools(ctx)); err != nil {
		return err
	}
	if err := b.oneByOne(ctx, report, names[1:][:b.rounds]); err != nil {
		return err
	}
	return b.together(ctx, report, names[1+b.rounds:])
}

func (b buildsBench) oneByOne(ctx context.Context, report *Report, names []string) error {
	taken := samples{}
	var storedMB []float64
	for _, name := range names {
		before := b.world.storeBytes()
		if err := taken.time(oneBuild, func() error { return b.build(ctx, name) }); err != nil {
			return err
		}
		var most int64
		for store, bytes := range b.world.storeBytes() {
			most = max(most, bytes-before[store])
		}
		storedMB = append(storedMB, float64(most)/(1<<20))

		var sandbox *skerry.Sandbox
		err := taken.time(firstCreate, func() (err error) {
			sandbox, err = b.deployment.client.Create(ctx, skerry.CreateOptions{Template: name, Timeout: roundTimeout})
			return err
		})
		if err := errors.Join(err, killAll(ctx, sandbox)); err != nil {
			return err
		}
	}
	p50 := report.addMeasures(taken, "", oneBuild, firstCreate)
	report.addTarget(oneBuild, "p50", "ms", p50[oneBuild], float64(buildLimit.Milliseconds()))
	report.addTarget("added to a store by that build", "p50", "MB", median(storedMB), storedLimitMB)
	return nil
}

func (b buildsBench) together(ctx context.Context, report *Report, names []string) error {
	cpuBefore, err := b.world.cpuTime()
	if err != nil {
		return err
	}
	began := time.Now()
	var builds errgroup.Group
	for _, name := range names {
		builds.Go(func() error { return b.build(ctx, name) })
	}
	if err := builds.Wait(); err != nil {
		return err
	}
	hundreds := math.Ceil(float64(len(names)) / 100)
	report.addTarget(fmt.Sprintf("%d such builds at once", len(names)), "all", "s",
		time.Since(began).Seconds(), manyBuildsLimit.Seconds()*hundreds)
	cpuAfter, err := b.world.cpuTime()
	report.addFigure("CPU time of each, without its sandboxes'", "s", (cpuAfter-cpuBefore).Seconds()/float64(len(names)))
	return err
}

func (b buildsBench) build(ctx context.Context, name string) error {
	step := api.Step{Type: buildpb.StepRun, Args: []string{"head -c 1M /dev/urandom >" + name}}
	build, err := b.deployment.client.StartBuild(ctx, skerry.TemplateBuild{
		NewBuild: api.NewBuild{Name: name},
		Recipe:   api.Recipe{FromTemplate: api.TemplateBase, Steps: []api.Step{step}},
	})
	if err != nil {
		return err
	}
	return b.deployment.client.FollowBuild(ctx, build.TemplateID, build.BuildID, nil)
}

// deleteAll also works once ctx has ended, and passes over templates that were never made.
func (b buildsBench) deleteAll(ctx context.Context, names []string) error {
	ctx = context.WithoutCancel(ctx)
	templates, err := b.deployment.client.UsableTemplates(ctx)
	for _, template := range templates {
		if slices.Contains(names, template.TemplateID) {
			err = errors.Join(err, b.deployment.client.DeleteTemplate(ctx, template.TemplateID))
		}
	}
	return err
}

// storeBytes returns the size of each region's store, by its path.
func (w world) storeBytes() map[string]int64 {
	sizes := map[string]int64{}
	stores, _ := filepath.Glob(filepath.Join(w.dir, "*-store")) // the pattern is valid
	for _, store := range stores {
		_ = filepath.WalkDir(store, func(_ string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return nil //nolint:nilerr // files come and go meanwhile
			}
			if info, err := entry.Info(); err == nil {
				sizes[store] += info.Size()
			}
			return nil
		})
	}
	return sizes
}
