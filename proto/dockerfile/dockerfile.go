// Package dockerfile reads a Dockerfile with BuildKit's parser. The text travels whole: a client
// reads it to learn which files to upload, a gateway to find the templates that it names, and a
// node to build it.
package dockerfile

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
)

const (
	// MaxBytes bounds a Dockerfile's text.
	MaxBytes        = 256 << 10
	maxInstructions = 2048
)

// architectures are those that a node may have.
var architectures = []string{"amd64", "arm64"}

// Options are the choices of whoever builds.
type Options struct {
	// Target names the stage that becomes the template. Empty means the last.
	Target string
	// Args are the values for ARG.
	Args map[string]string
}

// A File is a Dockerfile, as it is built for one architecture.
type File struct {
	// Stages are those that the target needs, each after its own needs. The target is the last.
	Stages []*Stage

	all      []*Stage
	escape   rune
	args     map[string]string
	globals  map[string]string // the values of the ARGs ahead of the first FROM
	declared map[string]bool   // the names of all ARGs
}

// A Stage is a FROM, and the instructions up to the next.
type Stage struct {
	// Name is empty unless it has been given one.
	Name string
	Line int
	Base Source
	// Platform is the value of --platform.
	Platform string
	// Instructions start with the ONBUILD instructions of the stage that is its base.
	Instructions []Instruction

	text string
}

func (s *Stage) String() string { return s.text }

// A Source is a stage, or else an image or a template. The zero Source is scratch.
type Source struct {
	Stage     *Stage
	Reference string
}

// An Instruction's words are as they were written, until a Scope has expanded them.
type Instruction struct {
	instructions.Command
	Line int
}

func (in Instruction) String() string { return fmt.Sprint(in.Command) }

// Fail returns an error that says where it is from.
func (in Instruction) Fail(err error) error {
	return fmt.Errorf("line %d: %.20s: %w", in.Line, strings.ToUpper(in.Name()), err)
}

// Parse reads a Dockerfile for a node with that architecture.
func Parse(text string, options Options, architecture string) (*File, error) {
	if len(text) > MaxBytes {
		return nil, fmt.Errorf("it has more than %d KiB", MaxBytes>>10)
	}
	if before, _, found := strings.Cut(text, "\x00"); found {
		return nil, fmt.Errorf("line %d has a NUL in it; save the file as UTF-8", 1+strings.Count(before, "\n"))
	}
	// The parser would leave a carriage return in each line of a here-document.
	parsed, err := parser.Parse(strings.NewReader(strings.ReplaceAll(text, "\r\n", "\n")))
	if err != nil {
		return nil, explain(err)
	}
	f := &File{escape: parsed.EscapeToken, args: options.Args, declared: map[string]bool{}}
	if err := f.read(parsed.AST.Children, architecture); err != nil {
		return nil, err
	}
	if len(f.all) == 0 {
		return nil, errors.New("it has no FROM")
	}
	target := f.all[len(f.all)-1]
	if options.Target != "" {
		target = f.named(options.Target)
	}
	if target == nil {
		return nil, fmt.Errorf("it has no stage named %.80q", options.Target)
	}
	return f, f.need(target, nil)
}

// explain adds the line to an error of the parser's.
func explain(err error) error {
	where, ok := errors.AsType[*parser.LocationError](err)
	if !ok || len(slices.Concat(where.Locations...)) == 0 {
		return err
	}
	line := max(1, slices.Concat(where.Locations...)[0].Start.Line)
	if err.Error() == "unterminated heredoc" {
		return fmt.Errorf("line %d: %w; end it with a line that has only its name, with no spaces around that", line, err)
	}
	return fmt.Errorf("line %d: %.300w", line, err)
}

// ForEachArchitecture is for those who do not know which node will build. It fails only if no node could.
func ForEachArchitecture(text string, options Options, visit func(*File) error) error {
	var failures []error
	for _, architecture := range architectures {
		f, err := Parse(text, options, architecture)
		if err == nil {
			err = visit(f)
		}
		if err != nil {
			failures = append(failures, err)
		}
	}
	if len(failures) == len(architectures) {
		return failures[0]
	}
	return nil
}

func (f *File) read(nodes []*parser.Node, architecture string) error {
	globals := f.NewScope(platformArgs(architecture, f.args))
	f.globals = globals.values
	count := 0
	for _, node := range nodes {
		joinDocumentNames(node)
		parsed, err := instructions.ParseInstruction(node)
		if err == nil {
			err = f.add(parsed, node.StartLine, globals)
		}
		if err != nil {
			return fmt.Errorf("line %d: %.20s: %.300w", node.StartLine, strings.ToUpper(node.Value), err)
		}
		count++
		if _, isFrom := parsed.(*instructions.Stage); isFrom {
			count += len(f.all[len(f.all)-1].Instructions)
		}
		if count > maxInstructions {
			return fmt.Errorf("it has more than %d instructions", maxInstructions)
		}
	}
	return nil
}

// joinDocumentNames makes one word of "<< EOF". The parser reads its document, and COPY would then miss that.
func joinDocumentNames(node *parser.Node) {
	for word := node.Next; len(node.Heredocs) > 0 && word != nil && word.Next != nil; word = word.Next {
		if word.Value == "<<" || word.Value == "<<-" {
			word.Value, word.Next = word.Value+word.Next.Value, word.Next.Next
		}
	}
}

// platformArgs are those that Docker defines ahead of the first FROM.
func platformArgs(architecture string, given map[string]string) map[string]string {
	args := map[string]string{}
	values := map[string]string{"PLATFORM": "linux/" + architecture, "OS": "linux", "ARCH": architecture, "VARIANT": ""}
	for _, prefix := range []string{"BUILD", "TARGET"} {
		for name, value := range values {
			if own, ok := given[prefix+name]; ok {
				value = own
			}
			args[prefix+name] = value
		}
	}
	return args
}

func (f *File) add(parsed any, line int, globals *Scope) error {
	if from, ok := parsed.(*instructions.Stage); ok {
		return f.addStage(from, line, globals)
	}
	in := Instruction{parsed.(instructions.Command), line}
	arg, isArg := parsed.(*instructions.ArgCommand)
	if isArg {
		for _, declared := range arg.Args {
			f.declared[declared.Key] = true
		}
	}
	switch {
	case len(f.all) > 0:
		last := f.all[len(f.all)-1]
		last.Instructions = append(last.Instructions, in)
		return nil
	case isArg:
		return globals.Expand(in)
	}
	return errors.New("it comes ahead of FROM")
}

func (f *File) addStage(from *instructions.Stage, line int, globals *Scope) error {
	base, errBase := globals.word(from.BaseName)
	platform, errPlatform := globals.word(from.Platform)
	if err := errors.Join(errBase, errPlatform); err != nil {
		return err
	}
	if base == "" {
		return fmt.Errorf("%s is empty; give it a value with ARG ahead of the first FROM", from.BaseName)
	}
	stage := &Stage{Name: from.Name, Line: line, Base: f.source(base), Platform: platform, text: "FROM " + base}
	if from.Name != "" {
		stage.text += " AS " + from.Name
	}
	f.all = append(f.all, stage)
	if stage.Base.Stage == nil {
		return nil
	}
	for _, in := range stage.Base.Stage.Instructions {
		if trigger, ok := in.Command.(*instructions.OnbuildCommand); ok {
			triggered, err := ParseTrigger(trigger.Expression, in.Line)
			if err != nil {
				return err
			}
			stage.Instructions = append(stage.Instructions, triggered)
		}
	}
	return nil
}

// ParseTrigger reads what follows ONBUILD. Its errors will name the line.
func ParseTrigger(text string, line int) (Instruction, error) {
	parsed, err := parser.Parse(strings.NewReader(text))
	var command instructions.Command
	if err == nil {
		command, err = instructions.ParseCommand(parsed.AST.Children[0])
	}
	if err != nil {
		return Instruction{}, fmt.Errorf("ONBUILD %.80s: %.200w", text, err)
	}
	return Instruction{command, line}, nil
}

// named returns nil if there is none.
func (f *File) named(name string) *Stage {
	for _, stage := range slices.Backward(f.all) {
		if strings.EqualFold(stage.Name, name) {
			return stage
		}
	}
	return nil
}

func (f *File) source(name string) Source {
	switch stage := f.named(name); {
	case stage != nil:
		return Source{Stage: stage}
	case name == "scratch":
		return Source{}
	}
	return Source{Reference: name}
}

// From returns what the value of COPY's --from, or of a mount's from, stands for.
func (f *File) From(value string) (Source, error) {
	number, err := strconv.Atoi(value)
	switch {
	case strings.Contains(value, "$"):
		return Source{}, fmt.Errorf("--from takes no variables; put `FROM %.80s AS NAME` above, and use that name", value)
	case err != nil:
		return f.source(value), nil
	case number < 0 || number >= len(f.all):
		return Source{}, fmt.Errorf("there is no stage %d: they are numbered from 0 to %d", number, len(f.all)-1)
	}
	return Source{Stage: f.all[number]}, nil
}

// froms returns the values for From that an instruction has.
func (in Instruction) froms() (values []string) {
	switch command := in.Command.(type) {
	case *instructions.CopyCommand:
		values = append(values, command.From)
	case *instructions.RunCommand:
		for _, mount := range instructions.GetMounts(command) {
			values = append(values, mount.From)
		}
	}
	return slices.DeleteFunc(values, func(value string) bool { return value == "" })
}

// A Use is a place where a stage reads from a source.
type Use struct {
	Source
	Line int
}

// Uses returns the stage's base, and then all else that it reads from, but for the context.
func (f *File) Uses(stage *Stage) ([]Use, error) {
	uses := []Use{{stage.Base, stage.Line}}
	for _, in := range stage.Instructions {
		for _, value := range in.froms() {
			source, err := f.From(value)
			if err != nil {
				return nil, in.Fail(err)
			}
			uses = append(uses, Use{source, in.Line})
		}
	}
	return uses, nil
}

// need adds a stage to Stages. The stages in waiting need it.
func (f *File) need(stage *Stage, waiting []*Stage) error {
	if slices.Contains(f.Stages, stage) {
		return nil
	}
	uses, err := f.Uses(stage)
	if err != nil {
		return err
	}
	waiting = append(waiting, stage)
	for _, use := range uses {
		if slices.Contains(waiting, use.Stage) {
			return fmt.Errorf("line %d: the stage at line %d would have to be built before itself", use.Line, use.Stage.Line)
		}
		if use.Stage == nil {
			continue
		}
		if err := f.need(use.Stage, waiting); err != nil {
			return err
		}
	}
	f.Stages = append(f.Stages, stage)
	return nil
}

// Origin returns the reference of the image or template that the target is built on. It is empty for scratch.
func (f *File) Origin() string {
	base := f.Stages[len(f.Stages)-1].Base
	for base.Stage != nil {
		base = base.Stage.Base
	}
	return base.Reference
}

// UnusedArgs returns the names of the given values that no ARG takes.
func (f *File) UnusedArgs() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(f.args)), func(name string) bool {
		return f.declared[name] || isProxyArg(name)
	})
}
