package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/node/store/bucket"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/join"
	"skerry.dev/skerry/region/membership/ports"
	"skerry.dev/skerry/scheduler"
	"skerry.dev/skerry/tools/cli/settings"
)

// configReport is what `skerry config check` has found.
type configReport struct {
	OK       bool               `json:"ok"`
	File     string             `json:"file,omitempty"`
	Problems []settings.Problem `json:"problems"`
	Notes    []settings.Problem `json:"notes"`
	Settings []effective        `json:"settings,omitempty"`
}

// effective is the value that a command would run with.
type effective struct {
	Command string `json:"command"`
	Key     string `json:"key"`
	Value   string `json:"value"`
	Source  string `json:"source"`
}

func configCommand() *cobra.Command {
	check := &cobra.Command{Use: "check [serve|gateway|scheduler|node]...", Short: "Find all that is wrong with the settings, and start nothing",
		Long: "Check the file and the environment as a start of these commands would, or of all four.\n" +
			"Run it as the user that they run as, since it reads the files that the settings name.",
		ValidArgs: sections, Args: cobra.OnlyValidArgs}
	addConfigFlag(check)
	show := check.Flags().Bool("show", false, "list each setting's value and where it comes from, with secrets masked")
	report(check, func(ctx context.Context, commands []string) (configReport, error) {
		result := loadConfig(check).check(ctx, commands, *show)
		if n := len(result.Problems); n == 1 {
			return result, errShown("the configuration has a problem")
		} else if n > 1 {
			return result, errShown(fmt.Sprintf("the configuration has %d problems", n))
		}
		return result, nil
	}, showConfig)
	return parent("config", "Check this host's settings", check)
}

func showConfig(t *table, r configReport) {
	if len(r.Settings) > 0 {
		t.row("COMMAND", "KEY", "VALUE", "FROM")
		for _, s := range r.Settings {
			t.row(s.Command, s.Key, s.Value, s.Source)
		}
		t.row()
	}
	for _, note := range r.Notes {
		t.row("note: " + note.Error())
	}
	for _, problem := range r.Problems {
		t.row(problem)
	}
	if r.OK && r.File == "" {
		t.row("There is no " + defaultConfig + ". The environment and the defaults are in order.")
	} else if r.OK {
		t.row(r.File + " is in order.")
	}
}

func (c hostConfig) check(ctx context.Context, commands []string, show bool) configReport {
	r := configReport{File: c.file, Problems: append([]settings.Problem{}, c.Problems...), Notes: append([]settings.Problem{}, c.Notes...)}
	if slices.Contains(commands, "serve") {
		r.Notes = append(r.Notes, c.unusedByServe()...)
	} else if len(commands) == 0 {
		commands = sections
	}
	if info, err := os.Stat(c.file); err == nil && info.Mode().Perm()&0o004 != 0 {
		for _, v := range c.Values {
			if v.IsSecret() && v.Source.File != "" {
				r.Notes = append(r.Notes, settings.Problem{Source: v.Source, Message: v.Key() + " holds a secret, and every user can read the file; `chmod o-r` it"})
			}
		}
	}
	for _, command := range commands {
		values := c.valuesFor(command)
		if show {
			r.Settings = append(r.Settings, c.effective(command, values)...)
		}
		flags := subcommand(rootCommand(), command).Flags()
		values = slices.DeleteFunc(values, func(v settings.Value) bool {
			problem, bad := errors.AsType[settings.Problem](v.Apply(flags))
			if bad {
				r.Problems = append(r.Problems, problem)
			}
			return bad
		})
		r.Problems = append(r.Problems, settings.Examine(values, func(values []settings.Value) error { return rehearse(ctx, command, values) })...)
	}
	r.Problems, r.Notes = inOrder(r.Problems), inOrder(r.Notes)
	r.OK = len(r.Problems) == 0
	return r
}

func (c hostConfig) effective(command string, values []settings.Value) (all []effective) {
	flags := subcommand(rootCommand(), command).Flags()
	for _, flag := range c.schema.Flags(command) {
		flag = flags.Lookup(flag.Name)
		e := effective{command, flag.Name, settings.Current(flag), "default"}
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

// rehearse makes the checks that a command's start would, and changes nothing.
func rehearse(ctx context.Context, command string, values []settings.Value) error {
	var (
		cmd       cobra.Command
		gateway   gatewayConfig
		scheduler scheduler.Config
		node      nodeConfig
		errs      []error
	)
	runs := func(role string) bool { return command == role || command == "serve" }
	if runs("gateway") {
		gatewayFlags(&cmd, &gateway)
	}
	schedulerFlags(cmd.Flags(), &scheduler)
	nodeFlags(cmd.Flags(), &node)
	storeFlag(cmd.Flags(), &node)
	pool := poolFlag(&cmd)
	for _, v := range values {
		if cmd.Flags().Lookup(v.Name) != nil {
			errs = append(errs, v.Apply(cmd.Flags()))
		} else if err := checkOwnFlag(v.Name, v.Args[0]); err != nil && v.Args[0] != "" {
			errs = append(errs, fmt.Errorf("--%s: %w", v.Name, err))
		}
	}
	if runs("gateway") {
		errs = append(errs, gateway.check())
	}
	if runs("node") {
		errs = append(errs, node.check(), checkStore(ctx, node.Store))
	}
	_, err := pool()
	return errors.Join(append(errs, scheduler.Check(), err, checkMembership(command, values))...)
}

// checkMembership compares the settings with what a directory has joined as. One that
// has not joined yet, or cannot be read, is left to the start.
func checkMembership(command string, values []settings.Value) error {
	cmd := subcommand(rootCommand(), command)
	for _, v := range values {
		_ = v.Apply(cmd.Flags()) // it has been tried
	}
	dir := cmd.Flags().Lookup("dir").Value.String()
	if command == "serve" {
		return checkRegionOf(join.Host(dir), cmd.Flags().Lookup("region").Value.String())
	}
	creds, loadErr := identity.Load(identity.Dir(dir), identity.Role(command))
	place, placeErr := join.ReadPlace(dir)
	if loadErr != nil || placeErr != nil {
		return nil
	}
	m, errs := member{dir: dir, creds: creds, place: place}, []error(nil)
	for _, name := range []string{"schedulers", "federation"} {
		// What hand-issued credentials need may yet come as flags.
		if cmd.Flags().Changed(name) && command != "gateway" {
			errs = append(errs, m.checkFlags(cmd, name))
		}
	}
	return errors.Join(errs...)
}

func checkRegionOf(host join.Host, region string) error {
	for _, role := range []identity.Role{identity.Scheduler, identity.Node} {
		if old, err := identity.Load(identity.Dir(host.Dir(role)), role); err == nil && region != "" && old.Region != region {
			return fmt.Errorf("%s holds region %s; use --region %[2]s, or another --dir", host, old.Region)
		}
	}
	return nil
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
