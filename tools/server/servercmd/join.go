package servercmd

import (
	"context"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/region/membership/join"
	"skerry.dev/skerry/tools/cli/cmdline"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/server/hosts"
)

const maxTokenBytes = 16 << 10

func showHost(t *output.Table, host hosts.Summary) {
	t.Row("NAME", "ROLE", "REGION", "ADDRESS")
	for _, m := range host.Members {
		t.Row(m.Name, m.Role, m.Region, m.Address)
	}
	t.Row()
	if host.AdminKey != "" {
		t.Row("Keep this key safe. It opens everything, and backups need it:")
		t.Row("  export SKERRY_ADMIN_KEY=" + host.AdminKey)
	}
	t.Row("Start each role's own command or unit, or all of them with: skerry serve --dir " + host.Dir)
}

func initCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Make a deployment, with this host as its first",
		Long: "Make a deployment's authority and admin key, and this host's credentials. " +
			"Other hosts then use `skerry join`.\n" +
			"In a directory that has joined or made one, it only changes --address or --position, for the next start.",
	}
	flags := cmd.Flags()
	var f join.Founding
	dir := flags.String("dir", hosts.DefaultDir, "`DIR` for all state")
	address := flags.String("address", hosts.DefaultAddress.Host,
		"`HOST[:PORT]` at which other members reach this host; it uses six ports from 7400")
	roleNames := flags.StringSlice("roles", []string{"gateway", "scheduler", "node"}, "what this host runs")
	flags.StringVar(&f.Region, "region", hosts.DefaultRegion, "the first region's `NAME`, which cannot change later")
	flags.Var((*cmdline.PointFlag)(&f.Position), "position", "where that is")
	flags.DurationVar(&f.Lifetime, "certificate-lifetime", join.DefaultLifetime,
		"how long each member's certificate lasts; it is renewed after a third of that")
	run := func(context.Context, []string) (_ hosts.Summary, err error) {
		f.Address, err = hosts.ParseOwnAddress(*address)
		if err != nil {
			return hosts.Summary{}, err
		}
		if f.Roles, err = hosts.ParseRoles("roles", *roleNames); err != nil {
			return hosts.Summary{}, err
		}
		return hosts.Init(join.Host(*dir), f, flags.Changed)
	}
	return output.Report(cmd, run, showHost)
}

func joinCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "join TOKEN",
		Short: "Give this host the roles that a token is for",
		Args:  cobra.ExactArgs(1),
		Long: "Get this host's certificates with a token from `skerry token create`. " +
			"With - for TOKEN, it is read from standard input.",
	}
	flags := cmd.Flags()
	dir := flags.String("dir", hosts.DefaultDir, "`DIR` for all state")
	var opts hosts.JoinOptions
	flags.StringVar(&opts.Address, "address", "",
		"`HOST[:PORT]` at which other members reach this host (default: the one that it reaches them from, and port 7400)")
	flags.StringVar(&opts.Name, "name", "",
		"the member's `NAME`; with several roles, each has its role added (default: REGION-ROLE-NUMBER)")
	flags.DurationVar(&opts.Timeout, "timeout", 30*time.Second, "how long to wait for the deployment")
	run := func(ctx context.Context, args []string) (hosts.Summary, error) {
		token, err := readToken(args[0])
		if err != nil {
			return hosts.Summary{}, err
		}
		return hosts.Join(ctx, join.Host(*dir), token, opts)
	}
	return output.Report(cmd, run, showHost)
}

func readToken(text string) (*joinpb.Token, error) {
	if text == "-" {
		data, err := io.ReadAll(io.LimitReader(os.Stdin, maxTokenBytes))
		if err != nil {
			return nil, err
		}
		text = string(data)
	}
	return join.ParseToken(text)
}
