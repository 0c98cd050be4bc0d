package main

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
)

func tokenCommand() *cobra.Command {
	create := &cobra.Command{Use: "create --role ROLE[,ROLE] [--region NAME]", Short: "Make a token with which a host joins",
		Long: "Make a token for `skerry join`. It is printed alone, and only now.\n" +
			"A new region starts with a scheduler's token that has its --position."}
	flags := create.Flags()
	var asked api.NewJoinToken
	var position geo.Point
	flags.StringSliceVar(&asked.Roles, "role", nil, "gateway, scheduler or node; with several, one host gets them all")
	flags.StringVar(&asked.Region, "region", "", "the region of a scheduler or node")
	flags.Var((*pointFlag)(&position), "position", "where a new region is")
	flags.StringSliceVar(&asked.Tenants, "tenants", nil, "reserve a new region for these")
	flags.Uint32Var(&asked.Uses, "uses", 1, "how many hosts may join with it")
	ttl := flags.Duration("ttl", api.DefaultTokenSeconds*time.Second, "how long it can be used")
	require(create, "role")
	adminReport(create, func(ctx context.Context, admin *skerry.Admin, _ []string) (api.JoinToken, error) {
		if _, err := parseRoles("role", asked.Roles); err != nil {
			return api.JoinToken{}, err
		}
		if *ttl < time.Second || *ttl > api.MaxTokenSeconds*time.Second || asked.Uses == 0 {
			return api.JoinToken{}, fmt.Errorf("--ttl must be from 1s to %s, and --uses at least 1", api.MaxTokenSeconds*time.Second)
		}
		asked.Seconds = uint32(ttl.Seconds())
		ifGiven(flags, "position", &asked.Position, position.String())
		token, err := admin.CreateJoinToken(ctx, asked)
		if err == nil && !slices.ContainsFunc(token.Addresses, isForOthers) {
			fmt.Fprintln(create.ErrOrStderr(), "Only this deployment's own host can use it. For others, run `skerry init --address HOST` there, and restart it.")
		}
		return token, err
	}, func(t *table, token api.JoinToken) { t.row(token.Token) })

	list := adminReport(&cobra.Command{Use: "list", Short: "List the tokens that can still be used"},
		func(ctx context.Context, admin *skerry.Admin, _ []string) ([]api.JoinToken, error) {
			return admin.JoinTokens(ctx)
		},
		func(t *table, tokens []api.JoinToken) {
			t.row("ID", "ROLES", "REGION", "USES LEFT", "EXPIRES")
			for _, token := range tokens {
				t.row(token.ID, strings.Join(token.Roles, ","), token.Region, token.UsesLeft, token.ExpiresAt.Format(time.RFC3339))
			}
		})
	revoke := adminReport(&cobra.Command{Use: "revoke ID", Short: "End a token early; those who have joined with it stay", Args: cobra.ExactArgs(1)},
		func(ctx context.Context, admin *skerry.Admin, args []string) (struct{}, error) {
			if strings.HasPrefix(args[0], "skerry_join_") { // paths end up in logs
				return struct{}{}, errors.New("give the token's ID, from `skerry token list`, and not the token")
			}
			return struct{}{}, admin.RevokeJoinToken(ctx, args[0])
		}, func(t *table, _ struct{}) { t.row("It has been revoked.") })
	return parent("token", "Let hosts join the deployment", create, list, revoke)
}

func isForOthers(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	return host != "localhost" && !net.ParseIP(host).IsLoopback()
}

func showMembers(t *table, members []api.Member) {
	t.row("NAME", "ROLE", "REGION", "ADDRESS", "STATE", "FEDERATION")
	for _, m := range members {
		t.row(m.Name, m.Role, m.Region, m.Address, m.State, map[bool]string{true: "voter"}[m.Voter])
	}
}

const rotateAdvice = "It still knows the keys that it had. Unless you have wiped its disk, replace them with `skerry credentials rotate`."

func memberCommand() *cobra.Command {
	list := adminReport(&cobra.Command{Use: "list", Short: "List gateways, schedulers and nodes"},
		func(ctx context.Context, admin *skerry.Admin, _ []string) ([]api.Member, error) {
			return admin.Members(ctx)
		}, showMembers)

	remove := &cobra.Command{Use: "remove NAME", Short: "Remove a member for good, dead or alive, and lock it out", Args: cobra.ExactArgs(1),
		Long: "Remove a member for good. Its connections are cut, its certificate is refused, and its name is not used again.\n" +
			"A scheduler first leaves its Raft groups. A node has to be drained first."}
	force := remove.Flags().Bool("force", false, "give up what a node holds, or lock a scheduler out even if its groups need its vote")
	adminReport(remove, func(ctx context.Context, admin *skerry.Admin, args []string) (struct{}, error) {
		return struct{}{}, admin.RemoveMember(ctx, args[0], *force)
	}, func(t *table, _ struct{}) {
		t.row("It has been removed, and is locked out.")
		t.row(rotateAdvice)
	})
	return parent("member", "List and remove the deployment's processes", list, remove)
}

// withRemoval adds to the region command.
func withRemoval(region *cobra.Command) *cobra.Command {
	remove := &cobra.Command{Use: "remove NAME", Short: "Remove a region for good, and lock out its members", Args: cobra.ExactArgs(1),
		Long: "Remove a region that has been drained, or is lost. Its name is not used again, since sandboxes' IDs have it."}
	force := remove.Flags().Bool("force", false, "give up its ordinary sandboxes, snapshots and volumes")
	region.AddCommand(adminReport(remove, func(ctx context.Context, admin *skerry.Admin, args []string) (struct{}, error) {
		return struct{}{}, admin.RemoveRegion(ctx, api.RegionName(args[0]), *force)
	}, func(t *table, _ struct{}) {
		t.row("It has been removed, and its members are locked out.")
		t.row(rotateAdvice)
	}))
	return region
}
