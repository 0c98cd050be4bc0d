package main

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

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/tools/cli/endpoints"
	"skerry.dev/skerry/tools/cli/settings"
)

const (
	configFlag     = "config"
	configVariable = "SKERRY_CONFIG"
	// flagsOnlyFlag keeps the host's settings from the processes of skerry dev.
	flagsOnlyFlag = "flags-only"
	// hostDir is the default of every --dir that the setting dir stands for.
	hostDir = "/var/lib/skerry"
)

// defaultConfig is a variable for the sake of tests.
var defaultConfig = "/etc/skerry/skerry.yaml"

var (
	// sections are the commands whose flags are the settings.
	sections = []string{"serve", "gateway", "scheduler", "node"}
	// borrowers take, of another command's settings, those that they have a flag for.
	borrowers = map[string]string{"init": "serve", "join": "serve", "doctor": "node", "node shutdown": "node"}
)

// configurable makes the commands under root take their flags from the environment and the file.
func configurable(root *cobra.Command) *cobra.Command {
	walk(root, func(cmd *cobra.Command) {
		if flag := cmd.Flags().Lookup("region"); flag != nil {
			flag.Value = regionFlag{flag.Value}
		}
		owner, only := settingsOf(cmd)
		if owner == "" || cmd.RunE == nil {
			return
		}
		addConfigFlag(cmd)
		flagsOnly := cmd.Flags().Bool(flagsOnlyFlag, false, "read no setting from a file or from the environment")
		cobra.CheckErr(cmd.Flags().MarkHidden(flagsOnlyFlag))

		var applied []settings.Value
		before, run := cmd.PreRunE, cmd.RunE
		cmd.PreRunE = func(cmd *cobra.Command, args []string) (err error) {
			if !*flagsOnly {
				applied, err = loadConfig(cmd).apply(cmd, owner, only)
			}
			if err == nil && before != nil {
				err = settings.Blame(before(cmd, args), applied)
			}
			return err
		}
		cmd.RunE = func(cmd *cobra.Command, args []string) error { return settings.Blame(run(cmd, args), applied) }
	})
	return root
}

func walk(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, child := range cmd.Commands() {
		walk(child, visit)
	}
}

// settingsOf returns the section whose settings a command takes, or "". If only
// is not empty, it takes just that one.
func settingsOf(cmd *cobra.Command) (section, only string) {
	name := strings.TrimPrefix(cmd.CommandPath(), cmd.Root().Name()+" ")
	if slices.Contains(sections, name) {
		return name, ""
	}
	if section, ok := borrowers[name]; ok {
		return section, ""
	}
	if dir := cmd.Flags().Lookup("dir"); dir == nil {
		return "", ""
	} else if dir.DefValue == hostDir {
		return "serve", "dir"
	} else if parent, role := filepath.Split(dir.DefValue); parent == hostDir+"/" && slices.Contains(sections, role) {
		return role, "dir"
	}
	return "", ""
}

func addConfigFlag(cmd *cobra.Command) {
	cmd.Flags().String(configFlag, "", "YAML `FILE` of settings; also $"+configVariable+" (default: "+defaultConfig+", if it exists)")
}

// regionFlag takes a region's name in any letter case.
type regionFlag struct{ pflag.Value }

func (f regionFlag) Set(text string) error { return f.Value.Set(api.RegionName(text)) }

func (f regionFlag) String() string {
	if f.Value == nil { // pflag asks a zero value
		return ""
	}
	return f.Value.String()
}

func subcommand(root *cobra.Command, name string) *cobra.Command {
	commands := root.Commands()
	return commands[slices.IndexFunc(commands, func(cmd *cobra.Command) bool { return cmd.Name() == name })]
}

func schemaOf(root *cobra.Command) *settings.Schema {
	schema := &settings.Schema{Prefix: "SKERRY_", Foreign: []string{
		configVariable, "SKERRY_LIB", "SKERRY_ASSETS", "SKERRY_URL", "SKERRY_API_KEY", endpoints.AdminKeyVariable, endpoints.NameVariable, registryPassword,
	}}
	for _, name := range sections {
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

// A hostConfig is what the environment and the file say to this host's commands.
type hostConfig struct {
	*settings.Set
	schema *settings.Schema
	file   string // empty if there is none
}

func loadConfig(cmd *cobra.Command) hostConfig {
	given, _ := cmd.Flags().GetString(configFlag) // every caller has the flag
	c := hostConfig{schema: schemaOf(cmd.Root()), file: cmp.Or(given, os.Getenv(configVariable))}
	if _, err := os.Lstat(defaultConfig); c.file == "" && !errors.Is(err, fs.ErrNotExist) {
		c.file = defaultConfig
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
		return append(slices.Clone(sections), settings.Top)
	case command != "gateway" && name == "listen": // at the top, it is where clients come
		return []string{command}
	}
	return []string{command, settings.Top}
}

// valuesFor returns the settings that count for one of the sections' commands.
func (c hostConfig) valuesFor(command string) (values []settings.Value) {
	for _, flag := range c.schema.Flags(command) {
		value, ok := c.Find(flag.Name, lookIn(command, flag.Name)...)
		if !ok || len(value.Args) == 0 || value.Name == "dir" && value.Args[0] == "" {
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
func (c hostConfig) nodeValuesOfServe() (values []settings.Value) {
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
func (c hostConfig) unusedByServe() (notes []settings.Problem) {
	for _, v := range c.Values {
		used, _ := c.Find(v.Name, lookIn("serve", v.Name)...)
		if c.schema.Flag("serve", v.Name) == nil || !slices.Contains(lookIn("serve", v.Name), v.Section) {
			notes = append(notes, settings.Problem{Source: v.Source, Message: "`skerry serve` does not use " + v.Key()})
		} else if v.Section != settings.Top && used.Section != settings.Top && used.Section != v.Section && !slices.Equal(used.Args, v.Args) {
			notes = append(notes, settings.Problem{Source: v.Source,
				Message: fmt.Sprintf("`skerry serve` is one process, and uses %s (%s) in place of %s", used.Key(), used.Source, v.Key())})
		}
	}
	return notes
}

// apply sets the flags that were not given, and returns the values that it has used.
func (c hostConfig) apply(cmd *cobra.Command, section, only string) (applied []settings.Value, _ error) {
	problems, notes := c.Problems, c.Notes
	values := c.valuesFor(section)
	if cmd.Name() == "shutdown" {
		values = append(values, c.nodeValuesOfServe()...)
	}
	for _, value := range values {
		if value.Name == "internal" && cmd.Name() != section {
			value.Name = "address" // which is what init and join call it
		}
		if flag := cmd.Flags().Lookup(value.Name); flag == nil || flag.Changed || only != "" && value.Name != only {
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
		complain(cmd.ErrOrStderr(), "note: "+note.Error())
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
