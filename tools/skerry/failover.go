package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

const (
	progressEvery = 250 * time.Millisecond
	// stuckFor is how long a drain goes on being watched while all that is left has failed to move.
	stuckFor = 10 * time.Second
)

// drained is how a drain stands.
type drained struct {
	Name      string            `json:"name"`
	Draining  bool              `json:"draining"`
	Sandboxes uint32            `json:"sandboxes"`
	Stuck     map[string]string `json:"stuck,omitempty"`
}

// A drainable is a region or a node.
type drainable struct {
	kind, goes string
	set        func(*skerry.Admin, context.Context, string, bool) error
	// left reports false if the status does not show it.
	left func(status api.RegionStatus, name string) (uint32, bool)
}

var (
	drainableRegion = drainable{"region", "the nearest other regions that they may be in", (*skerry.Admin).DrainRegion,
		func(status api.RegionStatus, name string) (uint32, bool) {
			return status.Sandboxes, status.Name == api.RegionName(name) && status.Draining
		}}
	drainableNode = drainable{"node", "its region's other nodes, which also get its volumes, or else to another region", (*skerry.Admin).DrainNode,
		func(status api.RegionStatus, name string) (uint32, bool) {
			i := slices.IndexFunc(status.Nodes, func(n api.NodeStatus) bool { return n.Name == name && n.Draining })
			if i < 0 {
				return 0, false
			}
			return status.Nodes[i].Assigned, true
		}}
)

func (d drainable) commands() []*cobra.Command {
	show := func(t *table, result drained) {
		t.row(strings.ToUpper(d.kind), "DRAINING", "SANDBOXES")
		t.row(result.Name, result.Draining, result.Sandboxes)
		showStuck(t, result.Stuck)
	}
	drain := &cobra.Command{Use: "drain NAME", Short: "Move a " + d.kind + "'s sandboxes away, and give it no new ones", Args: cobra.ExactArgs(1),
		Long: "Move a " + d.kind + "'s sandboxes to " + d.goes + ", with all their state.\nThe drain goes on if this command is stopped, until `undrain`."}
	detach := drain.Flags().Bool("detach", false, "do not wait for the sandboxes to leave")
	timeout := drain.Flags().Duration("timeout", time.Hour, "how long to wait")
	adminReport(drain, func(ctx context.Context, admin *skerry.Admin, args []string) (drained, error) {
		if err := d.set(admin, ctx, args[0], true); err != nil {
			return drained{}, err
		}
		ctx, cancel := context.WithTimeout(drain.Context(), *timeout)
		defer cancel()
		return d.watch(ctx, admin, args[0], *detach, drain.ErrOrStderr())
	}, show)
	undrain := adminReport(&cobra.Command{Use: "undrain NAME", Short: "Let a " + d.kind + " take sandboxes again", Args: cobra.ExactArgs(1)},
		func(ctx context.Context, admin *skerry.Admin, args []string) (drained, error) {
			return drained{Name: args[0]}, d.set(admin, ctx, args[0], false)
		}, func(t *table, result drained) { t.row(result.Name + " takes sandboxes again.") })
	return []*cobra.Command{drain, undrain}
}

// watch tells out of a drain's progress, until it is done or gets no further.
func (d drainable) watch(ctx context.Context, admin *skerry.Admin, name string, once bool, out io.Writer) (drained, error) {
	result, changed := drained{Name: name}, time.Now()
	for ; ctx.Err() == nil; time.Sleep(progressEvery) {
		statuses, _ := admin.Status(ctx) // the next may work
		for _, status := range statuses {
			left, ok := d.left(status, name)
			if !ok {
				continue
			}
			if left != result.Sandboxes || !result.Draining {
				fmt.Fprintf(out, "%s: %d left\n", name, left)
				changed = time.Now()
			}
			result.Draining, result.Sandboxes, result.Stuck = true, left, status.Stuck
			if left == 0 || once {
				return result, nil
			}
			if len(result.Stuck) >= min(int(left), api.MaxStuck) && time.Since(changed) > stuckFor {
				return result, errShown("some sandboxes or volumes cannot be moved now; they stay in service, and the drain keeps trying")
			}
		}
	}
	return result, errShown("no longer waiting; the drain goes on, and `skerry status` shows it")
}

func showStuck(t *table, stuck map[string]string) {
	if len(stuck) > 0 {
		t.row()
		t.row("STUCK", "WHY")
	}
	for _, id := range slices.Sorted(maps.Keys(stuck)) {
		t.row(id, stuck[id])
	}
}

func regionCommand() *cobra.Command {
	failover := &cobra.Command{Use: "failover [REGION...] --force", Short: "Take over from regions that are down, where that cannot happen by itself", Args: cobra.ArbitraryArgs,
		Long: "Have the regions that answer take over the durable sandboxes of those named, or of all that do not answer.\n" +
			"This is for a deployment of two regions, or a federation without a majority. Make sure first that they are\n" +
			"down, and not only cut off: otherwise their sandboxes will run twice."}
	force := failover.Flags().Bool("force", false, "give your word that they are down")
	adminReport(failover, func(ctx context.Context, admin *skerry.Admin, names []string) (api.FailedOver, error) {
		if !*force {
			return api.FailedOver{}, errors.New("this needs --force: if a region is only cut off, its sandboxes will run twice; see `skerry region failover --help`")
		}
		return admin.FailOver(ctx, api.Failover{Regions: names, Force: true})
	}, func(t *table, result api.FailedOver) {
		t.row("REGION", "TOOK OVER", "FROM")
		for _, region := range slices.Sorted(maps.Keys(result.Taken)) {
			t.row(region, result.Taken[region], strings.Join(result.Lost, ","))
		}
	})
	return parent("region", "Drain or reserve a region, or fail over from one", slices.Concat(drainableRegion.commands(), reservationCommands(), []*cobra.Command{failover})...)
}
