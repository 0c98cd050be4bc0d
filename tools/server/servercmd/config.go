package servercmd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"skerry.dev/skerry/node/store/bucket"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/join"
	"skerry.dev/skerry/region/membership/ports"
	"skerry.dev/skerry/scheduler"
	"skerry.dev/skerry/tools/cli/cmdline"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/settings"
	"skerry.dev/skerry/tools/server/hostconfig"
	"skerry.dev/skerry/tools/server/hosts"
	"skerry.dev/skerry/tools/server/roles"
)

func configCommand(loader hostconfig.Loader) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check [serve|gateway|scheduler|node]...",
		Short: "Find all that is wrong with the settings, and start nothing",
		Long: "Check the file and the environment as a start of these commands would, or of all four.\n" +
			"Run it as the user that they run as, since it reads the files that the settings name.",
		ValidArgs: hostconfig.Sections,
		Args:      cobra.OnlyValidArgs,
	}
	loader.AddFlag(cmd)
	listAll := cmd.Flags().Bool("show", false, "list each setting's value and where it comes from, with secrets masked")
	run := func(ctx context.Context, commands []string) (hostconfig.Report, error) {
		checker := hostconfig.Checker{
			NewFlags: newFlags,
			Rehearse: func(command string, values []settings.Value) error { return rehearse(ctx, command, values) },
		}
		result := loader.Load(cmd).Check(checker, commands, *listAll)
		switch len(result.Problems) {
		case 0:
			return result, nil
		case 1:
			return result, output.ShownError("the configuration has a problem")
		}
		return result, output.ShownError(fmt.Sprintf("the configuration has %d problems", len(result.Problems)))
	}
	show := func(t *output.Table, r hostconfig.Report) { showConfig(t, r, loader.DefaultFile) }
	return cmdline.Parent("config", "Check this host's settings", output.Report(cmd, run, show))
}

// newFlags returns those of one of the commands that run roles, at their defaults.
func newFlags(command string) *pflag.FlagSet {
	commands := Serve()
	cmd := commands[slices.IndexFunc(commands, func(cmd *cobra.Command) bool { return cmd.Name() == command })]
	cmdline.FoldRegionFlags(cmd)
	return cmd.Flags()
}

func showConfig(t *output.Table, r hostconfig.Report, defaultFile string) {
	if len(r.Settings) > 0 {
		t.Row("COMMAND", "KEY", "VALUE", "FROM")
		for _, s := range r.Settings {
			t.Row(s.Command, s.Key, s.Value, s.Source)
		}
		t.Row()
	}
	for _, note := range r.Notes {
		t.Row("note: " + note.Error())
	}
	for _, problem := range r.Problems {
		t.Row(problem)
	}
	if r.OK && r.File == "" {
		t.Row("There is no " + defaultFile + ". The environment and the defaults are in order.")
	} else if r.OK {
		t.Row(r.File + " is in order.")
	}
}

// rehearse makes the checks that a command's start would, and changes nothing.
func rehearse(ctx context.Context, command string, values []settings.Value) error {
	var (
		gateway   roles.Gateway
		scheduler scheduler.Config
		node      roles.Node
		errs      []error
	)
	flags := pflag.NewFlagSet(command, pflag.ContinueOnError)
	runs := func(role string) bool { return command == role || command == "serve" }
	if runs("gateway") {
		gateway.AddFlags(flags)
	}
	roles.AddSchedulerFlags(flags, &scheduler)
	node.AddFlags(flags)
	node.AddStoreFlag(flags)
	pool := roles.AddPoolFlag(flags)
	for _, v := range values {
		if flags.Lookup(v.Name) != nil {
			errs = append(errs, v.Apply(flags))
		} else if err := checkOwnFlag(v.Name, v.Args[0]); err != nil && v.Args[0] != "" {
			errs = append(errs, fmt.Errorf("--%s: %w", v.Name, err))
		}
	}
	if runs("gateway") {
		errs = append(errs, gateway.Check())
	}
	if runs("node") {
		errs = append(errs, node.Check(), checkStore(ctx, node.Store))
	}
	return errors.Join(append(errs, scheduler.Check(), pool.Check(), checkMembership(command, values))...)
}

// checkMembership compares the settings with what a directory has joined as. One that
// has not joined yet, or cannot be read, is left to the start.
func checkMembership(command string, values []settings.Value) error {
	flags := newFlags(command)
	for _, v := range values {
		_ = v.Apply(flags) // it has been tried
	}
	dir := flags.Lookup("dir").Value.String()
	if command == "serve" {
		return hosts.CheckRegion(join.Host(dir), flags.Lookup("region").Value.String())
	}
	m, err := roles.ReadMember(dir, identity.Role(command))
	if err != nil || command == "gateway" {
		return nil
	}
	var errs []error
	for _, name := range []string{"schedulers", "federation"} {
		// What hand-issued credentials need may yet come as flags.
		if flags.Changed(name) {
			errs = append(errs, m.CheckFlags(flags, name))
		}
	}
	return errors.Join(errs...)
}

// checkOwnFlag is for the flags that a command adds to those of its roles.
func checkOwnFlag(name, text string) (err error) {
	switch name {
	case "dir":
		return checkDir(text)
	case "region":
		return ids.CheckRegion(api.RegionName(text))
	case "internal", "listen":
		_, err = ports.Parse(text)
	case "egress-netns":
		_, err = os.Stat(text)
	}
	return err
}

// checkDir does not mind a directory that has yet to be made.
func checkDir(path string) error {
	info, err := os.Stat(path)
	if err == nil && !info.IsDir() {
		return fmt.Errorf("%s is not a directory", path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func checkStore(ctx context.Context, location string) error {
	if location == "" {
		return nil
	}
	store, err := bucket.Open(ctx, location)
	if err == nil && !store.Remote() {
		err = checkDir(location)
	}
	if err != nil {
		return fmt.Errorf("--store: %w", err)
	}
	return nil
}
