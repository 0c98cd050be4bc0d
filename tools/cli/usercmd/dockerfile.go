package usercmd

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/dockerfile"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/buildcontext"
)

// dockerfileOptions are the flags of a build that only a Dockerfile takes.
type dockerfileOptions struct {
	file, target, registry string
	args, secrets          []string
	wholeContext           bool
}

func (o *dockerfileOptions) addFlags(flags *pflag.FlagSet) {
	flags.StringVarP(&o.file, "file", "f", "", "the Dockerfile (default DIR/Dockerfile)")
	flags.StringVar(&o.target, "target", "", "the stage that becomes the template (default the last)")
	flags.StringArrayVar(&o.args, "build-arg", nil, "NAME=VALUE for an ARG, or NAME to take it from the environment")
	flags.StringArrayVar(&o.secrets, "secret", nil, "id=ID,src=FILE or id=ID,env=NAME, for RUN --mount=type=secret")
	flags.StringVar(&o.registry, "registry", "", "the host that --username is for, if the Dockerfile names several")
	flags.BoolVar(&o.wholeContext, "whole-context", false, "send all of DIR, for an image's ONBUILD instructions")
}

func (o *dockerfileOptions) areGiven() bool {
	return o.target+o.registry != "" || len(o.args)+len(o.secrets) > 0 || o.wholeContext
}

// read fills in a build's recipe and files. Those can be written until release is called.
func (o *dockerfileOptions) read(dir string, build *skerry.TemplateBuild, notes io.Writer) (release func(), err error) {
	spec := &api.Dockerfile{Target: o.target, Registry: o.registry}
	if spec.Args, err = readBuildArgs(o.args); err != nil {
		return nil, err
	}
	if spec.Secrets, err = readBuildSecrets(o.secrets); err != nil {
		return nil, err
	}
	o.file = cmp.Or(o.file, filepath.Join(dir, "Dockerfile"))
	spec.Text, err = buildcontext.ReadText(o.file)
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("%w; name a Dockerfile with --file, or use --image, --archive or --from", err)
	}
	if err != nil {
		return nil, err
	}
	context, err := buildcontext.Open(dir, o.file)
	if err != nil {
		return nil, err
	}
	plan, err := context.Plan(spec.Text, dockerfile.Options{Target: spec.Target, Args: spec.Args})
	if err == nil && o.wholeContext {
		err = plan.Add(dockerfile.WholeContext)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", o.file, err), context.Close())
	}
	for _, note := range plan.Notes {
		_, _ = fmt.Fprintf(notes, "%s: %s\n", o.file, note)
	}
	spec.Files = plan.Hashes
	build.Recipe.Dockerfile, build.Files = spec, plan.Uploads
	return func() { _ = context.Close() }, nil
}

func readBuildArgs(flags []string) (map[string]string, error) {
	args := map[string]string{}
	for _, arg := range flags {
		name, value, ok := strings.Cut(arg, "=")
		if !ok {
			value, ok = os.LookupEnv(name)
		}
		if !ok {
			return nil, fmt.Errorf("--build-arg %s has no value, and there is no such variable", name)
		}
		args[name] = value
	}
	return args, nil
}

func readBuildSecrets(flags []string) (map[string][]byte, error) {
	secrets := map[string][]byte{}
	for _, flag := range flags {
		fields := map[string]string{}
		for field := range strings.SplitSeq(flag, ",") {
			key, value, _ := strings.Cut(field, "=")
			fields[strings.ToLower(strings.TrimSpace(key))] = value
		}
		id := fields["id"]
		if id == "" { // the flag is not shown, as it may have the secret itself
			return nil, errors.New("--secret takes id=ID,src=FILE or id=ID,env=NAME")
		}
		value, err := readBuildSecret(id, fields)
		if err != nil {
			return nil, fmt.Errorf("--secret id=%s: %w", id, err)
		}
		secrets[id] = value
	}
	return secrets, nil
}

// readBuildSecret takes an ID alone for the name of a variable, or else of a file, as Docker does.
func readBuildSecret(id string, fields map[string]string) ([]byte, error) {
	source := cmp.Or(fields["src"], fields["source"])
	variable := cmp.Or(fields["env"], source, id)
	value, isSet := os.LookupEnv(variable)
	switch isVariable := fields["env"] != "" || fields["type"] == "env"; {
	case isVariable && !isSet:
		return nil, fmt.Errorf("there is no variable %s", variable)
	case isVariable, isSet && source == "" && fields["type"] == "":
		return []byte(value), nil
	}
	return os.ReadFile(cmp.Or(source, id))
}
