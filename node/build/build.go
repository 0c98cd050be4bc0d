package build

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/proto/buildpb"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
)

// stepsDiskMB is the least disk that steps have, however little the template's sandboxes do.
const stepsDiskMB = maxBytes >> 20

// A build is one run of a recipe.
type build struct {
	*Builder
	id      string
	recipe  *buildpb.Recipe
	log     *log
	ctx     context.Context
	cancel  context.CancelCauseFunc
	outcome *directorypb.Outcome

	requestMu sync.Mutex
	request   *nodepb.RunBuild       // the leader's latest
	sandbox   *instance.BuildMachine // nil until a step is not in the cache
	pulled    map[string]string      // images' digests, by their references

	stage    *stage            // the one that steps change
	args     map[string]string // variables that only steps see
	forced   bool
	cleanups []func()
}

// setRequest also passes a change of the tenant's ceiling on to the sandbox.
func (j *build) setRequest(request *nodepb.RunBuild) (isFirst bool) {
	j.requestMu.Lock()
	defer j.requestMu.Unlock()
	old := j.request
	j.request = request
	if j.sandbox != nil && request.Built.EgressConfig.GetDigest() != old.Built.EgressConfig.GetDigest() {
		_ = j.sandbox.OpenFor(request.Built) // after an error it is shut
	}
	return old == nil
}

func (j *build) currentRequest() *nodepb.RunBuild {
	j.requestMu.Lock()
	defer j.requestMu.Unlock()
	return j.request
}

func (j *build) run() error {
	defer func() {
		for _, cleanup := range slices.Backward(j.cleanups) {
			cleanup()
		}
		j.stage = nil
		j.cleanups = nil
	}()
	began := time.Now()
	built := j.currentRequest().Built
	// A template that differs from its base only in size has the same image.
	if image := built.Template.Spec.GetImage(); proto.Equal(image, directorypb.ImageOf(built.Tenant, j.id)) {
		if err := j.makeImageIfChanged(image); err != nil {
			j.cfg.Pool.DropImages([]string{image.Id})
			j.cfg.Archive.Drop(image.Id)
			return err
		}
	} else if err := j.prepare(); err != nil {
		return err
	}
	j.log.note(levelInfo, "Build finished in %s", time.Since(began).Round(100*time.Millisecond))
	return nil
}

func (j *build) makeImage(image *directorypb.Image) error {
	j.log.enter(buildpb.PhaseBase)
	if err := j.loadBase(); err != nil {
		return err
	}
	for i, step := range j.recipe.Steps {
		j.log.enter(strconv.Itoa(i + 1))
		if err := j.take(step, fmt.Sprintf("[%d/%d]", i+1, len(j.recipe.Steps))); err != nil {
			return err
		}
	}
	j.log.enter(buildpb.PhaseFinalize)
	j.endSandbox()
	if err := j.finalize(); err != nil {
		return err
	}
	if err := j.stage.image.Finish(j.ctx, image); err != nil {
		return err
	}
	if err := j.prepare(); err != nil {
		return err
	}
	j.log.note(levelInfo, "Storing the image")
	stored, err := j.stage.image.Store(j.ctx, image)
	j.outcome.ImageBytes = stored
	return err
}

func (j *build) prepare() error {
	j.log.enter(buildpb.PhaseFinalize)
	j.log.note(levelInfo, "Starting the template")
	if j.stage != nil && j.stage.settings.StartCommand != "" {
		j.log.note(levelInfo, "Running the start command: %s", j.stage.settings.StartCommand)
	}
	return j.cfg.Pool.Prepare(j.ctx, j.currentRequest().Built, j.log)
}

// variables are those that a step sees. As in a Dockerfile, ENV wins over ARG.
func (j *build) variables() map[string]string {
	all := map[string]string{}
	maps.Copy(all, j.args)
	maps.Copy(all, j.stage.settings.Env)
	return all
}

// boot returns the sandbox whose files are those of the tree.
func (j *build) boot() (*instance.BuildMachine, error) {
	if j.sandbox != nil {
		return j.sandbox, nil
	}
	root, err := j.stage.image.Bootable(j.ctx)
	if err != nil {
		return nil, err
	}
	spec := j.currentRequest().Built.Template.Spec
	forSteps := &directorypb.MachineSpec{Cpus: spec.Cpus, MemoryMb: spec.MemoryMb, DiskMb: max(spec.DiskMb, stepsDiskMB)}
	in, err := j.cfg.Host.BootForSteps(j.ctx, forSteps, root)
	if err != nil {
		return nil, fmt.Errorf("booting the image: %w", err)
	}
	j.cleanups = append(j.cleanups, j.endSandbox)
	go in.WatchMemory(j.ctx)
	j.requestMu.Lock()
	defer j.requestMu.Unlock()
	j.sandbox = in
	return in, in.OpenFor(j.request.Built)
}

func (j *build) endSandbox() {
	j.requestMu.Lock()
	defer j.requestMu.Unlock()
	if j.sandbox != nil {
		j.sandbox.Destroy()
		j.sandbox = nil
	}
}

// own closes an image when the build ends.
func (j *build) own(m *image) *image {
	j.cleanups = append(j.cleanups, m.Close)
	return m
}
