package build

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/sys/user"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/guest/account"
	"skerry.dev/skerry/proto/dockerfile"
)

// A dockerStage is a stage, with what a Dockerfile's instructions go by.
type dockerStage struct {
	*stage
	scope      *dockerfile.Scope
	isTemplate bool
	// user is as USER has it. Empty means root in steps, and E2B's user in sandboxes.
	user string
	// hasCommand says that the Dockerfile has a CMD or an ENTRYPOINT, and hasCmd that this stage has a CMD.
	hasCommand, hasCmd bool
	// hasHealthcheck says that the Dockerfile has a HEALTHCHECK, whose command may be empty.
	hasHealthcheck bool
	healthcheck    []string
}

func newDockerStage(loaded *stage, isTemplate bool, file *dockerfile.File) *dockerStage {
	env := map[string]string{"PATH": account.DefaultPath}
	maps.Copy(env, loaded.settings.Env)
	s := &dockerStage{stage: loaded, scope: file.NewScope(env), isTemplate: isTemplate, user: loaded.config.User}
	if isTemplate {
		s.user = strings.TrimSuffix(s.settings.User+":"+s.settings.Group, ":")
	}
	if isTemplate && s.user == account.Default { // the SDKs name it where the author has named none
		s.user = ""
	}
	return s
}

// continued returns a stage that starts from this one, whose files are in m.
func (s *dockerStage) continued(m *image) *dockerStage {
	next := *s
	next.stage = &stage{image: m, lineage: s.lineage, settings: proto.CloneOf(s.settings), config: s.config}
	if next.settings.Env == nil {
		next.settings.Env = map[string]string{}
	}
	next.scope = s.scope.Clone()
	next.config.OnBuild = nil
	next.hasCmd = false
	return &next
}

// leftOut returns what the template does not take from its image.
func (s *dockerStage) leftOut() (config v1.Config) {
	if !s.hasCommand {
		config.Entrypoint, config.Cmd = s.config.Entrypoint, s.config.Cmd
	}
	if !s.hasHealthcheck {
		config.Healthcheck = s.config.Healthcheck
	}
	return config
}

// follow carries out one instruction. label starts its line in the log.
func (d *dockerBuild) follow(s *dockerStage, in dockerfile.Instruction, label string) error {
	shown := label + " " + in.String()
	if err := s.scope.Expand(in); err != nil {
		return err
	}
	switch command := in.Command.(type) {
	case *instructions.RunCommand:
		return d.runCommand(s, command, shown)
	case *instructions.CopyCommand:
		return errors.Join(d.copyFiles(s, command, shown), d.checkMemory())
	case *instructions.AddCommand:
		return errors.Join(d.addFiles(s, command, shown), d.checkMemory())
	case *instructions.EnvCommand:
		shown = label + " ENV" // values may be secrets
		for _, pair := range command.Env {
			s.settings.Env[pair.Key] = pair.Value
			shown += " " + pair.Key
		}
	case *instructions.ArgCommand:
		shown = label + " ARG"
		for _, pair := range command.Args {
			shown += " " + pair.Key
		}
	}
	d.job.log.note(levelInfo, "%s", shown)
	if workdir, ok := in.Command.(*instructions.WorkdirCommand); ok {
		return d.changeDirectory(s, workdir.Path)
	}
	s.configure(in.Command)
	return nil
}

// configure takes the instructions that change no file.
func (s *dockerStage) configure(command instructions.Command) {
	switch command := command.(type) {
	case *instructions.UserCommand:
		s.user = command.User
	case *instructions.ShellCommand:
		s.config.Shell = command.Shell
	case *instructions.CmdCommand:
		s.config.Cmd = s.argsOf(command.ShellDependantCmdLine)
		s.hasCommand, s.hasCmd = true, true
	case *instructions.EntrypointCommand:
		s.config.Entrypoint = s.argsOf(command.ShellDependantCmdLine)
		s.hasCommand = true
		if !s.hasCmd { // the base's was for another
			s.config.Cmd = nil
		}
	case *instructions.HealthCheckCommand:
		kind, args := command.Health.Test[0], command.Health.Test[1:] // NONE has no more
		line := instructions.ShellDependantCmdLine{CmdLine: args, PrependShell: kind == "CMD-SHELL"}
		s.hasHealthcheck, s.healthcheck = true, s.argsOf(line)
	}
}

func (s *dockerStage) argsOf(line instructions.ShellDependantCmdLine) []string {
	switch {
	case !line.PrependShell:
		return line.CmdLine
	case len(s.config.Shell) > 0:
		return slices.Concat(s.config.Shell, line.CmdLine)
	}
	return slices.Concat([]string{"/bin/sh", "-c"}, line.CmdLine)
}

// workdir returns the directory of steps.
func (s *dockerStage) workdir() string {
	rest, isInHome := strings.CutPrefix(s.settings.Workdir, "~") // as a template from an SDK may have it
	if !isInHome {
		return path.Join("/", rest)
	}
	owner, err := s.findUser(cmp.Or(s.settings.User, account.Default), "")
	if err != nil {
		return "/"
	}
	return path.Join("/", owner.Home, rest)
}

// absolute keeps what says that a name is a directory's.
func (s *dockerStage) absolute(name string) string {
	joined := path.Join(s.workdir(), name)
	if path.IsAbs(name) {
		joined = path.Clean(name)
	}
	if name == "" || strings.HasSuffix(name, "/") || path.Base(name) == "." {
		return strings.TrimSuffix(joined, "/") + "/"
	}
	return joined
}

func (d *dockerBuild) changeDirectory(s *dockerStage, dir string) error {
	s.settings.Workdir = path.Clean(s.absolute(dir))
	resolved, err := s.image.Tree.RealPath(s.settings.Workdir)
	if err != nil || s.image.Tree.Stat(resolved).IsDir() {
		return err
	}
	owner, err := d.currentUser(s)
	if err != nil {
		return err
	}
	return s.makeDirectory(resolved, owner)
}

// currentUser adds one that is named and missing, where Docker would fail.
func (d *dockerBuild) currentUser(s *dockerStage) (*user.ExecUser, error) {
	name, group, _ := strings.Cut(s.user, ":")
	name = cmp.Or(name, "0")
	find := s.findUser
	if !isNumber(name) && name != "root" && !account.Has(treeRoot{s.image.Tree}, name) {
		d.job.log.note(levelWarn, "Adding the user %.40s, which the image lacks", name)
		find = s.makeUser
	}
	found, err := find(name, group)
	if err != nil {
		return nil, fmt.Errorf("USER %.80s: %w", s.user, err)
	}
	return found, nil
}
