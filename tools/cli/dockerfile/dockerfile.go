// Package dockerfile turns a Dockerfile into the recipe of a template's build.
package dockerfile

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/buildpb"
)

// A Build is what a Dockerfile asks for.
type Build struct {
	Recipe api.Recipe
	// Files write what the steps copy, by its hash.
	Files map[string]func(io.Writer) error
	// Lines has the Dockerfile's line for each step.
	Lines []int
	// Notes name what has no effect in a sandbox.
	Notes []string
}

type converter struct {
	Build
	context *Context
	lexer   *shell.Lex
	line    int

	given, globals      map[string]string // values of ARG: the user's, and those ahead of FROM
	unused              map[string]bool   // of given
	variables           []string          // those known here, as NAME=value
	shell               []string          // nil for the sandbox's own
	entrypoint, command *parser.Node
	hasUser, hasWorkdir bool
}

// Parse reads a Dockerfile of one stage. args are the values for its ARGs.
func Parse(text io.Reader, context *Context, args map[string]string) (*Build, error) {
	parsed, err := parser.Parse(text)
	if err != nil {
		return nil, err
	}
	if parsed.EscapeToken != '\\' {
		return nil, errors.New("only a backslash can be the escape character")
	}
	c := &converter{
		context: context,
		lexer:   shell.NewLex('\\'),
		given:   args,
		globals: map[string]string{},
		unused:  map[string]bool{},
	}
	c.Files = map[string]func(io.Writer) error{}
	for name := range args {
		c.unused[name] = true
	}
	for _, node := range parsed.AST.Children {
		c.line = node.StartLine
		if node.Next == nil && !strings.EqualFold(node.Value, "CMD") && !strings.EqualFold(node.Value, "ENTRYPOINT") {
			err = errors.New("it needs an argument")
		} else {
			err = c.convert(strings.ToUpper(node.Value), node)
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %.20s: %w", c.line, node.Value, err)
		}
	}
	if c.Recipe.FromImage == "" {
		return nil, errors.New("it has no FROM")
	}
	if len(c.unused) > 0 {
		return nil, fmt.Errorf("it has no ARG %s", strings.Join(slices.Sorted(maps.Keys(c.unused)), ", "))
	}
	c.finish()
	return &c.Build, nil
}

func argsOf(node *parser.Node) (args []string) {
	for next := node.Next; next != nil; next = next.Next {
		args = append(args, next.Value)
	}
	return args
}

func (c *converter) add(kind string, args ...string) *api.Step {
	c.Recipe.Steps = append(c.Recipe.Steps, api.Step{Type: kind, Args: args, Quoted: true})
	c.Lines = append(c.Lines, c.line)
	return &c.Recipe.Steps[len(c.Recipe.Steps)-1]
}

func (c *converter) note(what string) {
	c.Notes = append(c.Notes, fmt.Sprintf("line %d: %s has no effect in a sandbox", c.line, what))
}

// expand is for what has to be known here. The build expands all else, as it knows
// the image's variables too.
func (c *converter) expand(word string) (string, error) {
	text, _, err := c.lexer.ProcessWord(word, shell.EnvsFromSlice(c.variables))
	return text, err
}

func (c *converter) convert(instruction string, node *parser.Node) error {
	if c.Recipe.FromImage == "" && instruction != "FROM" && instruction != "ARG" {
		return errors.New("it comes ahead of FROM")
	}
	flags, err := c.readFlags(instruction, node)
	if err != nil {
		return err
	}
	switch args := argsOf(node); instruction {
	case "FROM":
		return c.from(args[0])
	case "ARG":
		return c.arg(args)
	case "ENV":
		return c.env(args)
	case "RUN":
		c.add(buildpb.StepRun, c.commandOf(node))
	case "COPY", "ADD":
		return c.copy(instruction, node, flags)
	case "USER":
		c.hasUser = true
		c.add(buildpb.StepUser, args[0])
	case "WORKDIR":
		c.hasWorkdir = true
		c.add(buildpb.StepWorkdir, args[0])
	case "SHELL":
		c.shell = args
	case "ENTRYPOINT":
		c.entrypoint = node
	case "CMD":
		c.command = node
	case "HEALTHCHECK":
		c.Recipe.ReadyCmd = ""
		if strings.EqualFold(args[0], "CMD") {
			c.Recipe.ReadyCmd = c.commandOf(&parser.Node{Next: node.Next.Next, Attributes: node.Attributes})
		}
	case "EXPOSE", "LABEL", "MAINTAINER", "STOPSIGNAL", "VOLUME":
		c.note(instruction)
	default:
		return errors.New("there is no such instruction, or it is not supported")
	}
	return nil
}

// readFlags returns those that have an effect.
func (c *converter) readFlags(instruction string, node *parser.Node) (_ map[string]string, err error) {
	flags := map[string]string{}
	for _, flag := range node.Flags {
		name, value, _ := strings.Cut(flag, "=")
		isCacheMount := name == "--mount" && slices.Contains(strings.Split(value, ","), "type=cache")
		switch {
		case name == "--chown" && (instruction == "COPY" || instruction == "ADD"):
			flags[name] = value
		case name == "--chmod" && (instruction == "COPY" || instruction == "ADD"):
			flags[name], err = c.expand(value)
		case name == "--from":
			err = errStages
		case name == "--link", name == "--platform", instruction == "HEALTHCHECK", isCacheMount:
			c.note(name)
		default:
			err = fmt.Errorf("%.80s is not supported", flag)
		}
		if err != nil {
			return nil, err
		}
	}
	return flags, nil
}

var errStages = errors.New("several stages are not supported; " +
	"build that image elsewhere, and give it with --image or --archive")

func (c *converter) from(word string) (err error) {
	if c.Recipe.FromImage != "" {
		return errStages
	}
	c.Recipe.FromImage, err = c.expand(word)
	if err != nil {
		return err
	}
	if c.Recipe.FromImage == "" || c.Recipe.FromImage == "scratch" {
		return errors.New("it has to name an image; to start from your own files, give them with --archive")
	}
	// A sandbox's own user and directory would fail most Dockerfiles.
	c.variables = nil
	c.add(buildpb.StepUser, "root")
	c.add(buildpb.StepWorkdir, "/")
	return nil
}

func (c *converter) arg(args []string) (err error) {
	for _, arg := range args {
		name, word, known := strings.Cut(arg, "=")
		if global, ok := c.globals[name]; ok && !known {
			word, known = quote(global), true
		}
		if value, ok := c.given[name]; ok {
			word, known = quote(value), true
		}
		delete(c.unused, name)
		if !known {
			continue
		}
		value, err := c.expand(word)
		if err != nil {
			return err
		}
		c.variables = append(c.variables, name+"="+value)
		if c.Recipe.FromImage == "" {
			c.globals[name] = value
		} else {
			c.add(buildpb.StepArg, name, word)
		}
	}
	return nil
}

// env takes a name, a value and a separator in turn.
func (c *converter) env(args []string) error {
	var pairs, known []string
	for entry := range slices.Chunk(args, 3) {
		value, err := c.expand(entry[1])
		if err != nil {
			return err
		}
		pairs = append(pairs, entry[0], entry[1])
		known = append(known, entry[0]+"="+value)
	}
	c.variables = append(c.variables, known...)
	c.add(buildpb.StepEnv, pairs...)
	return nil
}

func (c *converter) finish() {
	if !c.hasUser {
		c.add(buildpb.StepUser, "user")
	}
	if !c.hasWorkdir {
		c.add(buildpb.StepWorkdir, "~")
	}
	switch {
	case c.entrypoint == nil || c.entrypoint.Next == nil:
		if c.command != nil {
			c.Recipe.StartCmd = c.commandOf(c.command)
		}
	case !c.entrypoint.Attributes["json"] || c.command == nil:
		c.Recipe.StartCmd = c.commandOf(c.entrypoint)
	case c.command.Attributes["json"]:
		c.Recipe.StartCmd = quote(append(argsOf(c.entrypoint), argsOf(c.command)...)...)
	default:
		c.Recipe.StartCmd = quote(append(argsOf(c.entrypoint), "/bin/sh", "-c", c.command.Next.Value)...)
	}
}

// commandOf returns a line for the sandbox's shell.
func (c *converter) commandOf(node *parser.Node) string {
	if node.Next == nil || node.Attributes["json"] {
		return quote(argsOf(node)...)
	}
	command := node.Next.Value
	if len(node.Heredocs) == 1 && parser.MustParseHeredoc(command) != nil { // the document is the script
		command = node.Heredocs[0].Content
		if node.Heredocs[0].Chomp {
			command = parser.ChompHeredocContent(command)
		}
		if strings.HasPrefix(command, "#!") {
			return `f=$(mktemp) && trap 'rm "$f"' EXIT && printf %s ` + quote(command) + ` >"$f" && chmod +x "$f" && "$f"`
		}
	} else {
		for _, document := range node.Heredocs {
			command += "\n" + document.Content + document.Name
		}
	}
	if c.shell != nil {
		return quote(append(slices.Clone(c.shell), command)...)
	}
	return command
}

// quote makes each word plain text, to a shell and in a Dockerfile.
func quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}
