package build

import (
	"fmt"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/shell"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/guest/account"
	"skerry.dev/skerry/proto/buildpb"
	"skerry.dev/skerry/proto/dockerfile"
)

// In a value from an SDK, a backslash means itself, except before a dollar sign.
var escapeBackslashes = strings.NewReplacer(`\$`, `\$`, `\`, `\\`)

// expand replaces variables, as a Dockerfile does. A command's are left to its shell.
func expand(step *buildpb.Step, variables map[string]string) (*buildpb.Step, error) {
	lexer := shell.NewLex('\\')
	get := func(name string) (string, bool) {
		value, ok := variables[name]
		if name == "PATH" && !ok {
			return account.DefaultPath, true
		}
		return value, ok
	}
	lexer.SkipProcessQuotes = !step.Quoted
	step = proto.CloneOf(step)
	for i, word := range step.Args {
		isName := i%2 == 0 && (step.Type == buildpb.StepEnv || step.Type == buildpb.StepArg)
		isSource := i == 0 && step.Type == buildpb.StepCopy
		if isName || isSource || step.Type == buildpb.StepRun {
			continue
		}
		if !step.Quoted {
			word = escapeBackslashes.Replace(word)
		}
		var err error
		step.Args[i], err = dockerfile.ExpandWord(lexer, word, get)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", step.Type, err)
		}
		if proto.Size(step) > maxRecipeBytes {
			return nil, fmt.Errorf("%s: its variables come to too much", step.Type)
		}
	}
	return step, step.Validate()
}
