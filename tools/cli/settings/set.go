package settings

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

// A Source is a line of a file, or a variable.
type Source struct {
	File     string `json:"file,omitempty"`
	Line     int    `json:"line,omitempty"`
	Variable string `json:"variable,omitempty"`
}

func (s Source) String() string {
	if s.Variable != "" {
		return "$" + s.Variable
	}
	if s.Line > 0 {
		return s.File + ":" + strconv.Itoa(s.Line)
	}
	return s.File
}

// A Problem is something that an operator has to mend. Its Source may be empty.
type Problem struct {
	Source
	Message string `json:"message"`
}

func (p Problem) Error() string { return strings.TrimPrefix(p.Source.String()+": "+p.Message, ": ") }

func (p Problem) String() string { return p.Error() }

// A Value is what one source says about one setting.
type Value struct {
	Section, Name string
	// Args are for the flag's Set, in turn. With none, the flag keeps its default.
	Args   []string
	Source Source
	flag   *pflag.Flag
}

// Key returns the setting's name, with its section.
func (v Value) Key() string { return path(v.Section, v.Name) }

// String leaves secrets out.
func (v Value) String() string { return masked(v.flag, strings.Join(v.Args, ",")) }

// IsSecret says that String hides something.
func (v Value) IsSecret() bool { return v.String() != strings.Join(v.Args, ",") }

// Apply gives the value to its flag. An error is a Problem.
func (v Value) Apply(flags *pflag.FlagSet) error {
	for _, arg := range v.Args {
		if err := flags.Set(v.Name, arg); err != nil {
			if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
				err = invalid.Unwrap()
			}
			if errors.Is(err, strconv.ErrRange) {
				err = fmt.Errorf("%s is out of range", v)
			} else if errors.Is(err, strconv.ErrSyntax) {
				err = fmt.Errorf("%.80q is not a number", v)
			}
			return v.problem(err)
		}
	}
	return nil
}

func (v Value) problem(err error) Problem {
	if v.IsSecret() { // the error may quote it
		return Problem{v.Source, fmt.Sprintf("%s cannot be %s; the command's --help gives its form", v.Key(), v)}
	}
	return Problem{v.Source, v.Key() + ": " + err.Error()}
}

// A Set is all that the environment and the file say.
type Set struct {
	schema *Schema
	Values []Value
	// Problems stop a start, and Notes do not.
	Problems, Notes []Problem
}

// NewSet reads an environment, in the form of os.Environ. An empty variable counts as unset.
func NewSet(schema *Schema, environment []string) *Set {
	s := &Set{schema: schema}
	unread := map[string]string{}
	for _, pair := range environment {
		if name, text, _ := strings.Cut(pair, "="); text != "" && !slices.Contains(schema.Foreign, name) {
			unread[name] = text
		}
	}
	var known []string // without the prefix
	for _, section := range append([]Section{{Top, schema.Flags(Top)}}, schema.Sections...) {
		for _, flag := range section.Flags {
			variable := schema.Variable(section.Name, flag.Name)
			known = append(known, strings.TrimPrefix(variable, schema.Prefix))
			if text, ok := unread[variable]; ok {
				s.add(section.Name, flag, split(flag, text), Source{Variable: variable})
			} else if own := ownVariable(flag); section.Name == Top && unread[own] != "" {
				// The command reads that one itself, by its own rules. It only has to go over the file.
				s.add(Top, flag, nil, Source{Variable: own})
			}
			delete(unread, variable)
		}
	}
	s.noteMisspelt(environment, unread, known)
	return s
}

// noteMisspelt looks at the variables that were not read. known are the names of settings, without the prefix.
//
// Others set variables with our prefix too, as Kubernetes does for a service
// of that name. So only a near miss is worth a word.
func (s *Set) noteMisspelt(environment []string, unread map[string]string, known []string) {
	for _, pair := range environment {
		name, _, _ := strings.Cut(pair, "=")
		rest, ours := strings.CutPrefix(name, s.schema.Prefix)
		if !ours || unread[name] == "" {
			continue
		}
		if meant := nearest(rest, known); meant != "" && distance(fold(rest), fold(meant)) <= 2 {
			message := fmt.Sprintf("this is not a setting; did you mean %s%s?", s.schema.Prefix, meant)
			s.Notes = append(s.Notes, Problem{Source{Variable: name}, message})
		}
	}
}

func (s *Set) add(section string, flag *pflag.Flag, texts []string, source Source) {
	value := Value{Section: section, Name: flag.Name, Args: texts, Source: source, flag: flag}
	args, err := arguments(flag, texts)
	if err != nil {
		s.Problems = append(s.Problems, value.problem(err))
		return
	}
	value.Args = args
	s.Values = append(s.Values, value)
}

// Find returns the value that counts for a command which looks in these
// sections, in this order. All of the environment comes before the file.
func (s *Set) Find(name string, sections ...string) (Value, bool) {
	for _, inEnvironment := range []bool{true, false} {
		for _, section := range sections {
			for _, v := range s.Values {
				if v.Name == name && v.Section == section && (v.Source.Variable != "") == inEnvironment {
					return v, true
				}
			}
		}
	}
	return Value{}, false
}
