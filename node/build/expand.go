package build

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/shell"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/guest/account"
	"skerry.dev/skerry/proto/buildpb"
)

// In a value from an SDK, a backslash means itself, except before a dollar sign.
var escapeBackslashes = strings.NewReplacer(`\$`, `\$`, `\`, `\\`)

// A replacement can multiply a value's length, and again when it is nested.
var hasReplacement = regexp.MustCompile(`\$\{[^}:#%+?-]*/`)

// expand replaces variables, as a Dockerfile does. A command's are left to its shell.
func expand(step *buildpb.Step, variables map[string]string) (*buildpb.Step, error) {
	lexer := shell.NewLex('\\')
	env := &lookup{variables: variables}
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
		if hasReplacement.MatchString(word) {
			return nil, fmt.Errorf("%s: ${NAME/OLD/NEW} is not supported; do that in a RUN step", step.Type)
		}
		var err error
		step.Args[i], _, err = lexer.ProcessWord(word, env)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", step.Type, err)
		}
		if env.bytes > buildpb.MaxSettingsBytes {
			return nil, fmt.Errorf("%s: its variables come to more than %d KiB", step.Type, buildpb.MaxSettingsBytes>>10)
		}
	}
	return step, step.Validate()
}

// A lookup stops giving values once they have come to too much.
type lookup struct {
	variables map[string]string
	bytes     int
}

func (l *lookup) Get(name string) (string, bool) {
	value, ok := l.variables[name]
	if name == "PATH" && !ok {
		value, ok = account.DefaultPath, true
	}
	l.bytes += len(value)
	if l.bytes > buildpb.MaxSettingsBytes {
		return "", ok
	}
	return value, ok
}

func (l *lookup) Keys() []string { return slices.Collect(maps.Keys(l.variables)) }
