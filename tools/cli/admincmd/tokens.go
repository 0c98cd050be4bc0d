package admincmd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/cmdline"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/remote"
)

func tokenCommand() *cobra.Command {
	return cmdline.Parent("token", "Let hosts join the deployment",
		createTokenCommand(), listTokensCommand(), revokeTokenCommand())
}

func createTokenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create --role ROLE[,ROLE] [--region NAME]",
		Short: "Make a token with which a host joins",
		Long: "Make a token for `skerry join`. It is printed alone, and only now.\n" +
			"A new region starts with a scheduler's token that has its --position.",
	}
	flags := cmd.Flags()
	var asked api.NewJoinToken
	var position geo.Point
	flags.StringSliceVar(&asked.Roles, "role", nil, "gateway, scheduler or node; with several, one host gets them all")
	flags.StringVar(&asked.Region, "region", "", "the region of a scheduler or node")
	flags.Var((*cmdline.PointFlag)(&position), "position", "where a new region is")
	flags.StringSliceVar(&asked.Tenants, "tenants", nil, "reserve a new region for these")
	flags.Uint32Var(&asked.Uses, "uses", 1, "how many hosts may join with it")
	ttl := flags.Duration("ttl", api.DefaultTokenSeconds*time.Second, "how long it can be used")
	cmdline.Require(cmd, "role")
	run := func(ctx context.Context, admin *skerry.Admin, _ []string) (api.JoinToken, error) {
		if err := cmdline.NormalizeRoles("role", asked.Roles); err != nil {
			return api.JoinToken{}, err
		}
		if *ttl < time.Second || *ttl > api.MaxTokenSeconds*time.Second || asked.Uses == 0 {
			return api.JoinToken{}, fmt.Errorf("--ttl must be from 1s to %s, and --uses at least 1",
				api.MaxTokenSeconds*time.Second)
		}
		asked.Seconds = uint32(ttl.Seconds())
		cmdline.IfGiven(flags, "position", &asked.Position, position.String())
		token, err := admin.CreateJoinToken(ctx, asked)
		if err == nil && !slices.ContainsFunc(token.Addresses, isForOthers) {
			fmt.Fprintln(cmd.ErrOrStderr(),
				"Only this deployment's own host can use it. For others, run `skerry init --address HOST` there, and restart it.")
		}
		return token, err
	}
	show := func(t *output.Table, token api.JoinToken) { t.Row(token.Token) }
	return remote.AdminReport(cmd, run, show)
}

func listTokensCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the tokens that can still be used"}
	run := func(ctx context.Context, admin *skerry.Admin, _ []string) ([]api.JoinToken, error) {
		return admin.JoinTokens(ctx)
	}
	show := func(t *output.Table, tokens []api.JoinToken) {
		t.Row("ID", "ROLES", "REGION", "USES LEFT", "EXPIRES")
		for _, token := range tokens {
			t.Row(token.ID, strings.Join(token.Roles, ","), token.Region, token.UsesLeft, token.ExpiresAt.Format(time.RFC3339))
		}
	}
	return remote.AdminReport(cmd, run, show)
}

func revokeTokenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "revoke ID",
		Short: "End a token early; those who have joined with it stay",
		Args:  cobra.ExactArgs(1),
	}
	run := func(ctx context.Context, admin *skerry.Admin, args []string) (struct{}, error) {
		if strings.HasPrefix(args[0], "skerry_join_") { // paths end up in logs
			return struct{}{}, errors.New("give the token's ID, from `skerry token list`, and not the token")
		}
		return struct{}{}, admin.RevokeJoinToken(ctx, args[0])
	}
	show := func(t *output.Table, _ struct{}) { t.Row("It has been revoked.") }
	return remote.AdminReport(cmd, run, show)
}

func isForOthers(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	return host != "localhost" && !net.ParseIP(host).IsLoopback()
}
