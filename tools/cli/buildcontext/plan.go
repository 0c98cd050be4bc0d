package buildcontext

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"skerry.dev/skerry/proto/dockerfile"
)

// A Plan has the parts of a context that a Dockerfile reads.
type Plan struct {
	// Hashes name the uploads, by the source that each has.
	Hashes map[string]string
	// Uploads write those, by their hashes.
	Uploads map[string]func(io.Writer) error
	// Notes name what has no effect.
	Notes []string

	context *Context
}

// Plan checks a Dockerfile, as far as that can be done without its images.
func (c *Context) Plan(text string, options dockerfile.Options) (*Plan, error) {
	p := &Plan{Hashes: map[string]string{}, Uploads: map[string]func(io.Writer) error{}, context: c}
	return p, dockerfile.ForEachArchitecture(text, options, p.read)
}

func (p *Plan) read(file *dockerfile.File) error {
	scopes := map[*dockerfile.Stage]*dockerfile.Scope{nil: file.PartialScope()}
	for _, stage := range file.Stages {
		scope := scopes[stage.Base.Stage].Clone()
		scopes[stage] = scope
		for _, in := range stage.Instructions {
			if err := p.readInstruction(in, scope); err != nil {
				return in.Fail(err)
			}
		}
	}
	for _, name := range file.UnusedArgs() {
		p.note("--build-arg %s has no effect, since no ARG has that name", name)
	}
	return nil
}

func (p *Plan) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(p.Notes, note) {
		p.Notes = append(p.Notes, note)
	}
}

func (p *Plan) readInstruction(in dockerfile.Instruction, scope *dockerfile.Scope) error {
	err := scope.Expand(in)
	if errors.Is(err, dockerfile.ErrUnknown) { // its mounts cannot be read here
		return p.Add(dockerfile.WholeContext)
	}
	if err != nil {
		return err
	}
	var sources []string
	switch command := in.Command.(type) {
	case *instructions.CopyCommand:
		if command.From == "" {
			sources = command.SourcePaths
		}
	case *instructions.AddCommand:
		sources = slices.DeleteFunc(command.SourcePaths, func(source string) bool {
			return dockerfile.IsURL(source) || dockerfile.IsRepository(source)
		})
	case *instructions.RunCommand:
		for _, mount := range instructions.GetMounts(command) {
			if mount.Type == instructions.MountTypeBind && mount.From == "" {
				sources = append(sources, mount.Source)
			}
		}
	case *instructions.ExposeCommand, *instructions.LabelCommand, *instructions.MaintainerCommand,
		*instructions.StopSignalCommand, *instructions.VolumeCommand:
		p.note("line %d: %s has no effect in a sandbox", in.Line, strings.ToUpper(in.Name()))
	}
	for _, source := range sources {
		if source == dockerfile.Unknown {
			source = dockerfile.WholeContext
		}
		if err := p.Add(source); err != nil {
			return err
		}
	}
	return nil
}

// Add adds the upload for a path or a pattern.
func (p *Plan) Add(source string) error {
	source = dockerfile.CleanSource(source)
	if p.Hashes[source] != "" {
		return nil
	}
	sum := sha256.New()
	if err := p.context.pack(sum, source, false); err != nil {
		return err
	}
	hash := fmt.Sprintf("%x", sum.Sum(nil))
	p.Hashes[source] = hash
	p.Uploads[hash] = func(w io.Writer) error {
		packed, _ := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest)) // the option is valid
		return errors.Join(p.context.pack(packed, source, true), packed.Close())
	}
	return nil
}
