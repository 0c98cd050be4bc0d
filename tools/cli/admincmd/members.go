package admincmd

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/cmdline"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/remote"
)

func showMembers(t *output.Table, members []api.Member) {
	t.Row("NAME", "ROLE", "REGION", "ADDRESS", "STATE", "FEDERATION")
	for _, m := range members {
		federation := ""
		if m.Voter {
			federation = "voter"
		}
		t.Row(m.Name, m.Role, m.Region, m.Address, m.State, federation)
	}
}

const rotateAdvice = "It still knows the keys that it had. " +
	"Unless you have wiped its disk, replace them with `skerry credentials rotate`."

func memberCommand() *cobra.Command {
	return cmdline.Parent("member", "List and remove the deployment's processes", listMembersCommand(),
		removeMemberCommand())
}

func listMembersCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List gateways, schedulers and nodes"}
	run := func(ctx context.Context, admin *skerry.Admin, _ []string) ([]api.Member, error) {
		return admin.Members(ctx)
	}
	return remote.AdminReport(cmd, run, showMembers)
}

func removeMemberCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove NAME",
		Short: "Remove a member for good, dead or alive, and lock it out",
		Args:  cobra.ExactArgs(1),
		Long: "Remove a member for good. Its connections are cut, " +
			"its certificate is refused, and its name is not used again.\n" +
			"A scheduler first leaves its Raft groups. A node has to be drained first.",
	}
	force := cmd.Flags().Bool("force", false,
		"give up what a node holds, or lock a scheduler out even if its groups need its vote")
	run := func(ctx context.Context, admin *skerry.Admin, args []string) (struct{}, error) {
		return struct{}{}, admin.RemoveMember(ctx, args[0], *force)
	}
	show := func(t *output.Table, _ struct{}) {
		t.Row("It has been removed, and is locked out.")
		t.Row(rotateAdvice)
	}
	return remote.AdminReport(cmd, run, show)
}

func rotateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rotate",
		Short: "Replace the keys of secrets, tokens and gossip",
		Long: "Replace the keys that seal secrets, sign identity tokens, " +
			"make sandboxes' and volumes' tokens, and encrypt gossip.\n" +
			"Nothing restarts, and no secret, sandbox or token is lost. Run it after removing a member that you do not trust.",
	}
	var asked api.NewRotation
	cmd.Flags().BoolVar(&asked.RevokeTokens, "revoke-tokens", false,
		"also end the tokens of the old keys, so that clients have to connect again; "+
			"for when a gateway or scheduler has been broken into")
	run := func(ctx context.Context, admin *skerry.Admin, _ []string) (api.Rotation, error) {
		return admin.RotateCredentials(ctx, asked)
	}
	show := func(t *output.Table, done api.Rotation) {
		t.Row(fmt.Sprintf("The keys have been replaced, and are now of generation %d. Take a new backup.", done.Generation))
		if len(done.Behind) > 0 {
			t.Row("These get them once they are back: " + strings.Join(done.Behind, ", "))
		}
		if done.SecretsLeft > 0 {
			t.Row(fmt.Sprintf("%d secrets are still being sealed for the new key, and work meanwhile.", done.SecretsLeft))
		}
	}
	return remote.AdminReport(cmd, run, show)
}
