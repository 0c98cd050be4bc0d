package build

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/guest/account"
	"skerry.dev/skerry/proto/buildpb"
)

// takeSteps follows a recipe by the rules of E2B's SDKs.
func (j *build) takeSteps() error {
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
	j.stage.useCommands(j.recipe.StartCommand, j.recipe.ReadyCommand)
	return nil
}

// variables are those that a step sees. ENV wins over ARG.
func (j *build) variables() map[string]string {
	all := map[string]string{}
	maps.Copy(all, j.args)
	maps.Copy(all, j.stage.settings.Env)
	return all
}

// take takes one step. label starts its line in the log.
func (j *build) take(step *buildpb.Step, label string) error {
	j.forced = j.forced || step.Force
	step, err := expand(step, j.variables())
	if err != nil {
		return err
	}
	action := &buildpb.Action{User: j.stage.settings.User, Workdir: j.stage.settings.Workdir}
	shown := fmt.Sprintf("%s %s %s", label, step.Type, step.Arg(0))
	switch step.Type {
	case buildpb.StepEnv, buildpb.StepArg:
		j.log.note(levelInfo, "%s %s %s", label, step.Type, strings.Join(j.setVariables(step), " "))
		return j.checkVariables()
	case buildpb.StepRun:
		action.User = cmp.Or(step.Arg(1), action.User)
		action.Env = j.variables()
		action.Kind = &buildpb.Action_Run{Run: restorePath(action.Env) + step.Arg(0)}
	case buildpb.StepCopy:
		action.Kind = &buildpb.Action_Copy{Copy: &buildpb.Copy{
			Source: step.Arg(0), Destination: step.Arg(1), Owner: step.Arg(2), Mode: step.Arg(3),
		}}
		shown += " " + step.Arg(1)
	case buildpb.StepWorkdir:
		j.stage.settings.Workdir = changeDir(j.stage.settings.Workdir, step.Arg(0))
		action.Workdir = j.stage.settings.Workdir
		action.Kind = &buildpb.Action_MakeWorkdir{MakeWorkdir: true}
	case buildpb.StepUser:
		user, group, _ := strings.Cut(step.Arg(0), ":")
		j.stage.settings.User, j.stage.settings.Group = user, ""
		if group != "" && group != user {
			j.log.note(levelWarn, "USER takes no group: %s keeps its own", user)
		}
		action.User = user
		action.Kind = &buildpb.Action_MakeUser{MakeUser: true}
	default:
		return errors.New("this node does not know the step; upgrade it")
	}

	if j.isDone(action) {
		j.log.note(levelInfo, "%s", shown)
		return nil
	}
	err = j.act(action, step.FilesHash, shown)
	if err != nil && step.Type == buildpb.StepRun {
		return fmt.Errorf("failed to run command '%.500s': %w", step.Arg(0), err)
	}
	if err != nil {
		return fmt.Errorf("%s %.200s: %w", step.Type, step.Arg(0), err)
	}
	return nil
}

// changeDir returns the working directory after a WORKDIR step. Empty means the user's home.
func changeDir(current, dir string) string {
	switch {
	case dir == "~":
		return ""
	case path.IsAbs(dir), strings.HasPrefix(dir, "~/"):
		return dir
	}
	return cmp.Or(current, "~") + "/" + dir
}

// isDone saves booting a sandbox, for the steps that each Dockerfile starts and ends with.
func (j *build) isDone(action *buildpb.Action) bool {
	if action.GetMakeUser() {
		return account.Has(treeRoot{j.stage.image.Tree}, action.User)
	}
	return action.GetMakeWorkdir() && (action.Workdir == "" || j.stage.image.Tree.Exists(action.Workdir+"/"))
}

// setVariables returns their names. Their values may be secrets.
func (j *build) setVariables(step *buildpb.Step) (names []string) {
	variables := j.stage.settings.Env
	if step.Type == buildpb.StepArg {
		variables = j.args
	}
	for i := 0; i+1 < len(step.Args); i += 2 {
		variables[step.Args[i]] = step.Args[i+1]
		names = append(names, step.Args[i])
	}
	return names
}

// checkVariables stops a value that doubles with each step.
func (j *build) checkVariables() error {
	if proto.Size(&buildpb.Action{Env: j.variables()}) > buildpb.MaxSettingsBytes {
		return fmt.Errorf("the variables have more than %d KiB together", buildpb.MaxSettingsBytes>>10)
	}
	return nil
}

// act has the sandbox carry out a step, unless that is in the cache.
func (j *build) act(action *buildpb.Action, filesHash, shown string) error {
	return j.changeInSandbox(shown, []string{filesHash, describe(action)}, func(in *sandbox) error {
		if action.GetCopy() == nil {
			return in.Act(j.ctx, action, nil, j.log)
		}
		upload, err := j.upload(filesHash)
		if err != nil {
			return err
		}
		defer upload.Close()
		return in.Act(j.ctx, action, upload, j.log)
	})
}

func (j *build) upload(hash string) (*blob, error) {
	if files := j.blobs.get(j.ctx, uploadKey(j.recipe.Tenant, hash)); files != nil {
		return files, nil
	}
	return nil, errors.New("its files have not been uploaded, or the node has had to drop them since; build again")
}
