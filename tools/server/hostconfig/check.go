package hostconfig

import (
	"cmp"
	"errors"
	"os"
	"slices"

	"github.com/spf13/pflag"

	"skerry.dev/skerry/tools/cli/settings"
)

// Report is what `skerry config check` has found.
type Report struct {
	OK       bool               `json:"ok"`
	File     string             `json:"file,omitempty"`
	Problems []settings.Problem `json:"problems"`
	Notes    []settings.Problem `json:"notes"`
	Settings []Setting          `json:"settings,omitempty"`
}

// Setting is the value that a command would run with.
type Setting struct {
	Command string `json:"command"`
	Key     string `json:"key"`
	Value   string `json:"value"`
	Source  string `json:"source"`
}

// A Checker knows the commands of Sections.
type Checker struct {
	// NewFlags returns a command's flags, each time new and at their defaults.
	NewFlags func(command string) *pflag.FlagSet
	// Rehearse makes the checks that a command's start would, and changes nothing.
	Rehearse func(command string, values []settings.Value) error
}

// Check finds all that is wrong with the settings of some commands, or with none named of all.
// With show, the report lists every setting.
func (c Config) Check(checker Checker, commands []string, show bool) Report {
	r := Report{
		File:     c.file,
		Problems: append([]settings.Problem{}, c.Problems...),
		Notes:    append([]settings.Problem{}, c.Notes...),
	}
	if slices.Contains(commands, "serve") {
		r.Notes = append(r.Notes, c.unusedByServe()...)
	}
	r.Notes = append(r.Notes, c.exposedSecrets()...)
	if len(commands) == 0 {
		commands = Sections
	}
	for _, command := range commands {
		values := c.valuesFor(command)
		if show {
			r.Settings = append(r.Settings, c.effective(command, checker.NewFlags(command), values)...)
		}
		r.Problems = append(r.Problems, checker.problemsOf(command, values)...)
	}
	r.Problems, r.Notes = inOrder(r.Problems), inOrder(r.Notes)
	r.OK = len(r.Problems) == 0
	return r
}

// problemsOf rehearses a start with the values that their flags accept.
func (k Checker) problemsOf(command string, values []settings.Value) (problems []settings.Problem) {
	flags := k.NewFlags(command)
	var accepted []settings.Value
	for _, v := range values {
		if problem, bad := errors.AsType[settings.Problem](v.Apply(flags)); bad {
			problems = append(problems, problem)
		} else {
			accepted = append(accepted, v)
		}
	}
	rehearse := func(values []settings.Value) error { return k.Rehearse(command, values) }
	return append(problems, settings.Examine(accepted, rehearse)...)
}

func (c Config) exposedSecrets() (notes []settings.Problem) {
	if info, err := os.Stat(c.file); err != nil || info.Mode().Perm()&0o004 == 0 {
		return nil
	}
	for _, v := range c.Values {
		if v.IsSecret() && v.Source.File != "" {
			message := v.Key() + " holds a secret, and every user can read the file; `chmod o-r` it"
			notes = append(notes, settings.Problem{Source: v.Source, Message: message})
		}
	}
	return notes
}

func (c Config) effective(command string, flags *pflag.FlagSet, values []settings.Value) (all []Setting) {
	for _, flag := range c.schema.Flags(command) {
		flag = flags.Lookup(flag.Name)
		e := Setting{command, flag.Name, settings.Current(flag), "default"}
		if v, ok := c.Find(flag.Name, lookIn(command, flag.Name)...); ok { // it may have left the default
			e.Source = v.Source.String()
		}
		if i := slices.IndexFunc(values, func(v settings.Value) bool { return v.Name == flag.Name }); i >= 0 {
			e.Value = values[i].String()
			if values[i].Apply(flags) == nil { // then show how the flag has understood it
				e.Value = cmp.Or(settings.Current(flag), e.Value)
			}
		}
		all = append(all, e)
	}
	return all
}
