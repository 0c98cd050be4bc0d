package admincmd

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/cmdline"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/remote"
)

// reserved is how a reservation stands.
type reserved struct {
	api.Reservation
	Stuck map[string]string `json:"stuck,omitempty"`
}

func showReservations(t *output.Table, all []api.Reservation) {
	t.Row("REGION", "RESERVED FOR", "LEAVING", "VOTERS")
	for _, r := range all {
		t.Row(r.Region, strings.Join(r.Tenants, ","), strings.Join(r.Leaving, ","), strings.Join(r.Voters, ","))
	}
}

func reserveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reserve NAME --tenants A,B",
		Short: "Have a region serve only some tenants",
		Args:  cobra.ExactArgs(1),
		Long: "Have a region serve only these tenants, in place of any that it was reserved for.\n" +
			"It takes nothing new from the others. Their sandboxes are moved away with all their state, as by a drain, and\n" +
			"nothing is deleted. What cannot move stays and is listed, and their snapshots there cannot be cloned.",
	}
	tenants := cmd.Flags().StringSlice("tenants", nil, "all the tenants that it is to serve")
	detach := cmd.Flags().Bool("detach", false, "do not wait for the others to leave")
	timeout := cmd.Flags().Duration("timeout", time.Hour, "how long to wait")
	cmdline.Require(cmd, "tenants")
	run := func(ctx context.Context, admin *skerry.Admin, args []string) (reserved, error) {
		for i, tenant := range *tenants {
			(*tenants)[i] = strings.TrimSpace(tenant)
		}
		reservation, err := admin.ReserveRegion(ctx, args[0], *tenants...)
		if err != nil || *detach {
			return reserved{Reservation: reservation}, err
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), *timeout)
		defer cancel()
		return watchLeaving(ctx, admin, reservation, cmd.ErrOrStderr())
	}
	show := func(t *output.Table, r reserved) {
		showReservations(t, []api.Reservation{r.Reservation})
		showStuck(t, r.Stuck)
	}
	return remote.AdminReport(cmd, run, show)
}

func releaseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "release NAME",
		Short: "Open a reserved region to all tenants",
		Args:  cobra.ExactArgs(1),
		Long: "Open a reserved region to all tenants. Its schedulers then get the whole directory, and may become the\n" +
			"federation's voters, so release only a region whose hosts are yours.",
	}
	run := func(ctx context.Context, admin *skerry.Admin, args []string) (map[string]string, error) {
		return map[string]string{"released": api.RegionName(args[0])}, admin.ReleaseRegion(ctx, args[0])
	}
	show := func(t *output.Table, result map[string]string) { t.Row(result["released"] + " serves all tenants.") }
	return remote.AdminReport(cmd, run, show)
}

func reservationsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "reservations", Short: "List the reserved regions, and who has yet to leave them"}
	run := func(ctx context.Context, admin *skerry.Admin, _ []string) ([]api.Reservation, error) {
		return admin.Reservations(ctx)
	}
	return remote.AdminReport(cmd, run, showReservations)
}

// watchLeaving writes the other tenants' progress to out, until they have left or get no further.
func watchLeaving(ctx context.Context, admin *skerry.Admin, start api.Reservation, out io.Writer) (reserved, error) {
	result := reserved{Reservation: start}
	var progress string
	changed := time.Now()
	for ; ctx.Err() == nil; time.Sleep(progressEvery) {
		all, err := admin.Reservations(ctx)
		statuses, _ := admin.Status(ctx) // the next may work
		i := slices.IndexFunc(all, func(r api.Reservation) bool { return r.Region == start.Region })
		j := slices.IndexFunc(statuses, func(s api.RegionStatus) bool { return s.Name == start.Region })
		if err != nil || i < 0 || j < 0 { // another gateway may not have heard yet
			continue
		}
		result = reserved{Reservation: all[i]}
		if len(result.Leaving) == 0 {
			return result, nil
		}
		status := statuses[j]
		now := fmt.Sprintf("%s: tenants yet to leave: %d; sandboxes of all tenants: %d",
			start.Region, len(result.Leaving), status.Sandboxes)
		if now != progress {
			progress = now
			changed = time.Now()
			fmt.Fprintln(out, progress)
		}
		result.Stuck = status.Stuck
		if status.Leader == "" {
			result.Stuck = map[string]string{start.Region: status.Problem}
		}
		if len(result.Stuck) > 0 && time.Since(changed) > stuckFor {
			return result, output.ShownError("the region is reserved, but other tenants still have something there; " +
				"that is kept, and `skerry status` shows it")
		}
	}
	return result, output.ShownError("no longer waiting; the region is reserved, " +
		"and `skerry region reservations` shows who has yet to leave")
}
