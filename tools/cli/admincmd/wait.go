package admincmd

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/remote"
)

func waitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait",
		Short: "Wait until it is safe to restart the next process",
		Args:  cobra.NoArgs,
		Long: "Wait until every scheduler has caught up with its logs, and every node is in touch with its schedulers and\n" +
			"can start each template. Run it between the restarts of an upgrade. It fails if that takes too long.",
	}
	timeout := cmd.Flags().Duration("timeout", 5*time.Minute, "how long to wait; 0 asks once")
	run := func(ctx context.Context, admin *skerry.Admin, _ []string) (api.Settled, error) {
		if *timeout < 0 {
			return api.Settled{}, errors.New("--timeout cannot be negative")
		}
		settled, err := admin.AwaitSettled(ctx, *timeout)
		if err == nil && !settled.Settled {
			err = output.ShownError("the deployment has not settled, so restart nothing else yet")
		}
		return settled, err
	}
	show := func(t *output.Table, settled api.Settled) {
		if settled.Settled {
			t.Row("Every scheduler and node is at work. The next process can be restarted.")
		}
		for _, what := range settled.WaitingFor {
			t.Row(what)
		}
	}
	return remote.SlowAdminReport(cmd, run, show)
}
