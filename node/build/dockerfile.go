package build

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/guest/account"
	"skerry.dev/skerry/proto/buildpb"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/dockerfile"
)

// maxIndexBytes bounds the memory that the trees of one build's stages take.
const maxIndexBytes = 1 << 30

// A dockerBuild carries out a Dockerfile.
type dockerBuild struct {
	job  *build
	spec *buildpb.Dockerfile
	file *dockerfile.File

	// sources are the stages that have been built, and the images that have been read.
	sources map[dockerfile.Source]*dockerStage
	// caches has the keys of the cache mounts that this build has written.
	caches map[string]bool
	// number counts the instructions, up to total.
	number, total int
}

// buildDockerfile leaves the target as the build's stage.
func (j *build) buildDockerfile() (err error) {
	spec := j.recipe.Dockerfile
	d := &dockerBuild{job: j, spec: spec, sources: map[dockerfile.Source]*dockerStage{}, caches: map[string]bool{}}
	j.forced = j.recipe.Steps[0].Force
	d.file, err = dockerfile.Parse(spec.Text, dockerfile.Options{Target: spec.Target, Args: spec.Args}, runtime.GOARCH)
	if err != nil {
		return err
	}
	for _, stage := range d.file.Stages {
		d.total += 1 + len(stage.Instructions)
	}
	var built *dockerStage
	for _, stage := range d.file.Stages {
		if built, err = d.buildStage(stage); err != nil {
			return err
		}
	}
	j.log.enter(buildpb.PhaseFinalize)
	return d.makeTemplate(built)
}

// next starts an instruction's part of the log, and returns its label.
func (d *dockerBuild) next(line int) string {
	d.number++
	d.job.log.enter(strconv.Itoa(line))
	return fmt.Sprintf("[%d/%d]", d.number, d.total)
}

func (d *dockerBuild) buildStage(stage *dockerfile.Stage) (*dockerStage, error) {
	d.job.log.note(levelInfo, "%s %s", d.next(stage.Line), stage)
	if native := "linux/" + runtime.GOARCH; stage.Platform != "" && !strings.HasPrefix(stage.Platform, native) {
		d.job.log.note(levelWarn, "Left out --platform=%.40s, since sandboxes here are %s", stage.Platform, native)
	}
	base, err := d.load(stage.Base)
	if err != nil {
		return nil, fmt.Errorf("line %d: FROM: %w", stage.Line, err)
	}
	s := base.continued(d.job.own(base.image.Clone()))
	d.sources[dockerfile.Source{Stage: stage}] = s
	d.job.stage = s.stage
	if err := d.checkMemory(); err != nil {
		return nil, err
	}
	for _, text := range base.config.OnBuild {
		trigger, err := dockerfile.ParseTrigger(text, stage.Line)
		if err != nil {
			return nil, fmt.Errorf("line %d: FROM: the image's %w", stage.Line, err)
		}
		if err := d.follow(s, trigger, "ONBUILD"); err != nil {
			return nil, fmt.Errorf("line %d: FROM: the image's ONBUILD %.100s: %w", stage.Line, text, err)
		}
	}
	for _, in := range stage.Instructions {
		if err := d.follow(s, in, d.next(in.Line)); err != nil {
			return nil, in.Fail(err)
		}
	}
	return s, nil
}

func (d *dockerBuild) checkMemory() error {
	bytes := 0
	for _, s := range d.sources {
		bytes += s.image.Tree.IndexBytes()
	}
	if bytes > maxIndexBytes {
		return errors.New("its stages and images have too many files together: the limit is about four million")
	}
	return nil
}

// loadFrom takes the value of COPY's --from, or of a mount's from.
func (d *dockerBuild) loadFrom(value string) (*dockerStage, error) {
	source, err := d.file.From(value)
	if err != nil {
		return nil, err
	}
	return d.load(source)
}

// load returns what must not be changed, as other instructions may read it too.
func (d *dockerBuild) load(source dockerfile.Source) (*dockerStage, error) {
	if s := d.sources[source]; s != nil {
		return s, nil
	}
	if source.Stage != nil { // only an image's ONBUILD can ask for this
		return nil, fmt.Errorf("the stage at line %d is not built before this one", source.Stage.Line)
	}
	loaded, err := d.loadReference(source.Reference)
	if err != nil {
		return nil, err
	}
	_, isTemplate := d.spec.Templates[source.Reference]
	s := newDockerStage(loaded, isTemplate, d.file)
	d.sources[source] = s
	return s, d.checkMemory()
}

// loadReference takes "" for scratch.
func (d *dockerBuild) loadReference(reference string) (*stage, error) {
	if data, isTemplate := d.spec.Templates[reference]; isTemplate {
		spec := &directorypb.MachineSpec{}
		if err := proto.Unmarshal(data, spec); err != nil {
			return nil, err
		}
		return d.job.loadTemplate(spec)
	}
	s := newStage(d.job.own(emptyImage(d.job.cfg, d.job.recipe.Tenant, d.job.log)))
	if reference == "" {
		return s, nil
	}
	if err := d.job.pull(reference, s); err != nil {
		return nil, fmt.Errorf("pulling %s: %w", reference, err)
	}
	s.useImageDefaults()
	return s, nil
}

// makeTemplate adds what a sandbox needs only now. A step would find it in its way, as when
// it makes a user with the number 1000.
func (d *dockerBuild) makeTemplate(s *dockerStage) error {
	d.job.endSandbox()
	s.setUser(s.user)
	if s.hasCommand {
		args := slices.Concat(s.config.Entrypoint, s.config.Cmd)
		s.setStart(quote(args...), args)
	}
	s.useCommands(d.job.recipe.StartCommand, d.job.recipe.ReadyCommand)
	if s.hasHealthcheck && d.job.recipe.ReadyCommand == "" {
		s.settings.ReadyCommand, s.settings.ReadyArgs = quote(s.healthcheck...), s.healthcheck
	}
	noteLeftOut(d.job.log, s.leftOut(), true)
	if s.isTemplate {
		return errors.Join(addMountPoints(s.image.Tree), account.Add(treeRoot{s.image.Tree}, account.Default))
	}
	return provision(s.image.Tree)
}
