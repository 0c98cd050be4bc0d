package build

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"skerry.dev/skerry/proto/buildpb"
	"skerry.dev/skerry/proto/stored"
)

// recipes keeps those of queued builds for the next agent, in a file for each build.
type recipes struct{ dir string }

// keep never stores secrets or a registry's credentials, so a build that has those does not outlast the agent.
func (s recipes) keep(id, joins string, recipe *buildpb.Recipe) error {
	if recipe.HasSecrets() {
		return nil
	}
	return stored.Write(filepath.Join(s.dir, id), &buildpb.Queued{Format: buildpb.Format, Recipe: recipe, Joins: joins})
}

func (s recipes) remove(id string) error {
	if err := os.Remove(filepath.Join(s.dir, id)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// each visits them from the oldest. It goes on past one that it cannot read.
func (s recipes) each(visit func(id string, queued *buildpb.Queued)) error {
	files, err := oldestFirst(s.dir)
	for _, file := range files {
		if strings.HasPrefix(file.Name(), ".") { // a write was cut short
			err = errors.Join(err, s.remove(file.Name()))
			continue
		}
		queued := &buildpb.Queued{}
		if readErr := stored.Read(filepath.Join(s.dir, file.Name()), queued, buildpb.Format); readErr != nil {
			err = errors.Join(err, readErr)
			continue
		}
		visit(file.Name(), queued)
	}
	return err
}
