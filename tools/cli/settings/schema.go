// Package settings fills in commands' flags from a YAML file and from the
// environment. It knows no setting by name: each is a flag of some command.
package settings

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// Top stands for the file's top level, where a section's name is expected.
const Top = ""

// A Section holds the settings of one command.
type Section struct {
	Name  string
	Flags []*pflag.Flag
}

// A Schema says which settings there are.
type Schema struct {
	// Prefix starts the name of every variable.
	Prefix string
	// Sections come in order of precedence. The top level takes the keys of them all.
	Sections []Section
	// Foreign lists the variables with the prefix that mean something else.
	Foreign []string
}

// Flags returns the settings of a section, or of the top level, by name.
func (s *Schema) Flags(section string) []*pflag.Flag {
	byName := map[string]*pflag.Flag{}
	for _, candidate := range slices.Backward(s.Sections) {
		if section == Top || section == candidate.Name {
			for _, flag := range candidate.Flags {
				byName[flag.Name] = flag
			}
		}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b *pflag.Flag) int { return strings.Compare(a.Name, b.Name) })
}

// Flag returns nil unless a key, however it is spelt, is a setting of the section.
func (s *Schema) Flag(section, key string) *pflag.Flag {
	for _, flag := range s.Flags(section) {
		if fold(flag.Name) == fold(key) {
			return flag
		}
	}
	return nil
}

// section returns the name of the section that a key stands for.
func (s *Schema) section(key string) (string, bool) {
	for _, section := range s.Sections {
		if fold(section.Name) == fold(key) {
			return section.Name, true
		}
	}
	return "", false
}

// Variable returns the name that a setting has in the environment.
func (s *Schema) Variable(section, name string) string {
	return s.Prefix + strings.ToUpper(strings.NewReplacer("-", "_", ".", "_").Replace(path(section, name)))
}

var alsoVariable = regexp.MustCompile(`also \$([A-Z0-9_]+)`)

// ownVariable returns the variable that a flag's usage offers in its place, or "".
func ownVariable(flag *pflag.Flag) string {
	if match := alsoVariable.FindStringSubmatch(flag.Usage); match != nil {
		return match[1]
	}
	return ""
}

// path is how a setting is named to people.
func path(section, name string) string { return strings.TrimPrefix(section+"."+name, ".") }

// fold makes node-grace, node_grace and NodeGrace the same.
func fold(key string) string {
	return strings.ToLower(strings.NewReplacer("-", "", "_", "", " ", "").Replace(key))
}
