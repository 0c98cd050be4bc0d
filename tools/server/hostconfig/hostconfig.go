// Package hostconfig says which of a host's settings count for which command, and gives
// them to its flags. Package settings reads them from the file and the environment.
package hostconfig

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"skerry.dev/skerry/tools/cli/cmdline"
	"skerry.dev/skerry/tools/cli/endpoints"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/settings"
	"skerry.dev/skerry/tools/server/hosts"
)

const (
	configFlag     = "config"
	configVariable = "SKERRY_CONFIG"
	// flagsOnlyFlag keeps the host's settings from the processes of skerry dev.
	flagsOnlyFlag = "flags-only"
	// DefaultFile is where a host has its settings.
	DefaultFile = "/etc/skerry/skerry.yaml"
)

// A Loader finds a host's settings.
type Loader struct {
	// DefaultFile is read if it exists and no other file is named.
	DefaultFile string
}

// Sections are the commands whose flags are the settings.
var Sections = []string{"serve", "gateway", "scheduler", "node"}

// borrowers take, of another command's settings, those that they have a flag for.
var borrowers = map[string]string{"init": "serve", "join": "serve", "doctor": "node", "node shutdown": "node"}

// Attach makes the commands under root take their flags from the environment and the file.
func (l Loader) Attach(root *cobra.Command) {
	cmdline.Walk(root, func(cmd *cobra.Command) {
		if section, only := settingsOf(cmd); section != "" && cmd.RunE != nil {
			l.attachTo(cmd, section, only)
		}
	})
}

func (l Loader) attachTo(cmd *cobra.Command, section, only string) {
	l.AddFlag(cmd)
	flagsOnly := cmd.Flags().Bool(flagsOnlyFlag, false, "read no setting from a file or from the environment")
	cobra.CheckErr(cmd.Flags().MarkHidden(flagsOnlyFlag))

	var applied []settings.Value
	before, run := cmd.PreRunE, cmd.RunE
	cmd.PreRunE = func(cmd *cobra.Command, args []string) (err error) {
		if !*flagsOnly {
			applied, err = l.Load(cmd).apply(cmd, section, only)
		}
		if err != nil || before == nil {
			return err
		}
		return settings.Blame(before(cmd, args), applied)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return settings.Blame(run(cmd, args), applied) }
}

// settingsOf returns the section whose settings a command takes, or "". If only
// is not empty, it takes just that one.
func settingsOf(cmd *cobra.Command) (section, only string) {
	name := strings.TrimPrefix(cmd.CommandPath(), cmd.Root().Name()+" ")
	if slices.Contains(Sections, name) {
		return name, ""
	}
	if section, ok := borrowers[name]; ok {
		return section, ""
	}
	// The setting dir stands for every --dir whose default is the host's directory, or a role's in it.
	dir := cmd.Flags().Lookup("dir")
	if dir == nil {
		return "", ""
	}
	if dir.DefValue == hosts.DefaultDir {
		return "serve", "dir"
	}
	if parent, role := filepath.Split(dir.DefValue); parent == hosts.DefaultDir+"/" && slices.Contains(Sections, role) {
		return role, "dir"
	}
	return "", ""
}

// AddFlag gives cmd the flag --config, which Load needs.
func (l Loader) AddFlag(cmd *cobra.Command) {
	cmd.Flags().String(configFlag, "",
		"YAML `FILE` of settings; also $"+configVariable+" (default: "+l.DefaultFile+", if it exists)")
}

func subcommand(root *cobra.Command, name string) *cobra.Command {
	commands := root.Commands()
	return commands[slices.IndexFunc(commands, func(cmd *cobra.Command) bool { return cmd.Name() == name })]
}

// SchemaOf returns the settings that the commands under root have.
func SchemaOf(root *cobra.Command) *settings.Schema {
	schema := &settings.Schema{Prefix: "SKERRY_", Foreign: []string{
		configVariable, "SKERRY_LIB", "SKERRY_ASSETS", "SKERRY_EXTRA_IMAGES", "SKERRY_URL", "SKERRY_API_KEY",
		endpoints.AdminKeyVariable, endpoints.NameVariable, endpoints.RegistryPasswordVariable,
	}}
	for _, name := range Sections {
		section := settings.Section{Name: name}
		subcommand(root, name).Flags().VisitAll(func(flag *pflag.Flag) {
			if !flag.Hidden && flag.Name != configFlag && flag.Name != "help" {
				section.Flags = append(section.Flags, flag)
			}
		})
		schema.Sections = append(schema.Sections, section)
	}
	return schema
}

// A Config is what the environment and the file say to this host's commands.
type Config struct {
	*settings.Set
	schema *settings.Schema
	file   string // empty if there is none
}

// Load reads the settings. What is wrong with them is in the result's Problems.
func (l Loader) Load(cmd *cobra.Command) Config {
	given, _ := cmd.Flags().GetString(configFlag) // every caller has the flag
	c := Config{schema: SchemaOf(cmd.Root()), file: cmp.Or(given, os.Getenv(configVariable))}
	if _, err := os.Lstat(l.DefaultFile); c.file == "" && !errors.Is(err, fs.ErrNotExist) {
		c.file = l.DefaultFile
	}
	c.Set = settings.NewSet(c.schema, os.Environ())
	if c.file != "" {
		c.ReadFile(c.file)
	}
	return c
}

// lookIn returns where a command looks for a setting, in order.
func lookIn(command, name string) []string {
	switch {
	case command == "serve" && name == "dir":
		return []string{command, settings.Top}
	case command == "serve" && name == "listen":
		return []string{command, "gateway", settings.Top}
	case command == "serve":
		return append(slices.Clone(Sections), settings.Top)
	case command != "gateway" && name == "listen": // at the top, it is where clients come
		return []string{command}
	}
	return []string{command, settings.Top}
}

// valuesFor returns the settings that count for one of the sections' commands.
func (c Config) valuesFor(command string) (values []settings.Value) {
	for _, flag := range c.schema.Flags(command) {
		value, ok := c.Find(flag.Name, lookIn(command, flag.Name)...)
		if !ok || len(value.Args) == 0 {
			continue
		}
		if value.Name == "dir" && value.Args[0] == "" {
			continue
		}
		if value.Name == "dir" && value.Section == settings.Top && command != "serve" {
			value.Args = []string{filepath.Join(value.Args[0], command)}
		}
		values = append(values, value)
	}
	return values
}

// nodeValuesOfServe returns the settings that `skerry serve` gives its node.
func (c Config) nodeValuesOfServe() (values []settings.Value) {
	for _, value := range c.valuesFor("serve") {
		if value.Name == "dir" {
			value.Args = []string{filepath.Join(value.Args[0], "node")}
		}
		if value.Name != "listen" { // that is the gateway's
			values = append(values, value)
		}
	}
	return values
}

// unusedByServe notes what the roles' sections hold for their own commands only.
func (c Config) unusedByServe() (notes []settings.Problem) {
	for _, v := range c.Values {
		used, _ := c.Find(v.Name, lookIn("serve", v.Name)...)
		if c.schema.Flag("serve", v.Name) == nil || !slices.Contains(lookIn("serve", v.Name), v.Section) {
			notes = append(notes, settings.Problem{Source: v.Source, Message: "`skerry serve` does not use " + v.Key()})
			continue
		}
		inTwoSections := v.Section != settings.Top && used.Section != settings.Top && used.Section != v.Section
		if inTwoSections && !slices.Equal(used.Args, v.Args) {
			message := fmt.Sprintf("`skerry serve` is one process, and uses %s (%s) in place of %s",
				used.Key(), used.Source, v.Key())
			notes = append(notes, settings.Problem{Source: v.Source, Message: message})
		}
	}
	return notes
}

// apply sets the flags that were not given, and returns the values that it has used.
func (c Config) apply(cmd *cobra.Command, section, only string) (applied []settings.Value, _ error) {
	problems, notes := c.Problems, c.Notes
	values := c.valuesFor(section)
	if cmd.Name() == "shutdown" {
		values = append(values, c.nodeValuesOfServe()...)
	}
	for _, value := range values {
		if value.Name == "internal" && cmd.Name() != section {
			value.Name = "address" // which is what init and join call it
		}
		flag := cmd.Flags().Lookup(value.Name)
		isWanted := only == "" || value.Name == only
		if flag == nil || flag.Changed || !isWanted {
			continue
		}
		if problem, ok := errors.AsType[settings.Problem](value.Apply(cmd.Flags())); ok {
			problems = append(problems, problem)
		}
		applied = append(applied, value)
	}
	if cmd.Name() == "serve" {
		notes = append(notes, c.unusedByServe()...)
	}
	for _, note := range notes {
		output.Complain(cmd.ErrOrStderr(), "note: "+note.Error())
	}
	var errs []error
	for _, problem := range inOrder(problems) {
		errs = append(errs, problem)
	}
	return applied, errors.Join(errs...)
}

// inOrder sorts problems by their lines, and leaves out repeats.
func inOrder(problems []settings.Problem) []settings.Problem {
	slices.SortFunc(problems, func(a, b settings.Problem) int {
		return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Variable, b.Variable), cmp.Compare(a.Message, b.Message))
	})
	return slices.Compact(problems)
}
