package admincmd

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/remote"
)

const (
	progressEvery = 250 * time.Millisecond
	// stuckFor is how long a drain goes on being watched while all that is left has failed to move.
	stuckFor = 10 * time.Second
)

// drained is how a drain stands.
type drained struct {
	Name       string            `json:"name"`
	Draining   bool              `json:"draining"`
	Sandboxes  uint32            `json:"sandboxes"`
	ImagesLeft uint32            `json:"imagesLeft,omitempty"`
	Stuck      map[string]string `json:"stuck,omitempty"`
}

// A drainable is a region or a node.
type drainable struct {
	kind string
	// destination says where its sandboxes go, for the help.
	destination string
	set         func(*skerry.Admin, context.Context, string, bool) error
	// left reports false if the status does not show it.
	left func(status api.RegionStatus, name string) (sandboxes, images uint32, _ bool)
}

var drainableRegion = drainable{
	kind:        "region",
	destination: "the nearest other regions that they may be in, which also get the images that only it has",
	set:         (*skerry.Admin).DrainRegion,
	left: func(status api.RegionStatus, name string) (sandboxes, images uint32, _ bool) {
		return status.Sandboxes, status.ImagesLeft, status.Name == api.RegionName(name) && status.Draining
	},
}

var drainableNode = drainable{
	kind:        "node",
	destination: "its region's other nodes, which also get its volumes, or else to another region",
	set:         (*skerry.Admin).DrainNode,
	left: func(status api.RegionStatus, name string) (sandboxes, images uint32, _ bool) {
		i := slices.IndexFunc(status.Nodes, func(n api.NodeStatus) bool { return n.Name == name && n.Draining })
		if i < 0 {
			return 0, 0, false
		}
		return status.Nodes[i].Assigned, 0, true
	},
}

func (d drainable) show(t *output.Table, result drained) {
	t.Row(strings.ToUpper(d.kind), "DRAINING", "SANDBOXES")
	t.Row(result.Name, result.Draining, result.Sandboxes)
	showStuck(t, result.Stuck)
}

func (d drainable) drainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drain NAME",
		Short: "Move a " + d.kind + "'s sandboxes away, and give it no new ones",
		Args:  cobra.ExactArgs(1),
		Long: "Move a " + d.kind + "'s sandboxes to " + d.destination + ", with all their state.\nThe drain goes on if " +
			"this command is stopped, until `undrain`.",
	}
	detach := cmd.Flags().Bool("detach", false, "do not wait for the sandboxes to leave")
	timeout := cmd.Flags().Duration("timeout", time.Hour, "how long to wait")
	run := func(ctx context.Context, admin *skerry.Admin, args []string) (drained, error) {
		if err := d.set(admin, ctx, args[0], true); err != nil {
			return drained{}, err
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), *timeout)
		defer cancel()
		return d.watch(ctx, admin, args[0], *detach, cmd.ErrOrStderr())
	}
	return remote.AdminReport(cmd, run, d.show)
}

func (d drainable) undrainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "undrain NAME",
		Short: "Let a " + d.kind + " take sandboxes again",
		Args:  cobra.ExactArgs(1),
	}
	run := func(ctx context.Context, admin *skerry.Admin, args []string) (drained, error) {
		return drained{Name: args[0]}, d.set(admin, ctx, args[0], false)
	}
	show := func(t *output.Table, result drained) { t.Row(result.Name + " takes sandboxes again.") }
	return remote.AdminReport(cmd, run, show)
}

// watch writes a drain's progress to out, until it is done or gets no further.
func (d drainable) watch(
	ctx context.Context, admin *skerry.Admin, name string, once bool, out io.Writer,
) (drained, error) {
	result := drained{Name: name}
	changed := time.Now()
	for ; ctx.Err() == nil; time.Sleep(progressEvery) {
		statuses, _ := admin.Status(ctx) // the next may work
		for _, status := range statuses {
			sandboxes, images, ok := d.left(status, name)
			if !ok {
				continue
			}
			left := sandboxes + images
			if left != result.Sandboxes+result.ImagesLeft || !result.Draining {
				fmt.Fprintf(out, "%s: %d left\n", name, left)
				changed = time.Now()
			}
			result = drained{Name: name, Draining: true, Sandboxes: sandboxes, ImagesLeft: images, Stuck: status.Stuck}
			if left == 0 || once {
				return result, nil
			}
			if len(result.Stuck) >= min(int(left), api.MaxStuck) && time.Since(changed) > stuckFor {
				return result, output.ShownError("some sandboxes, volumes or images cannot be moved now; " +
					"they stay in service, and the drain keeps trying")
			}
		}
	}
	return result, output.ShownError("no longer waiting; the drain goes on, and `skerry status` shows it")
}

func showStuck(t *output.Table, stuck map[string]string) {
	if len(stuck) > 0 {
		t.Row()
		t.Row("STUCK", "WHY")
	}
	for _, id := range slices.Sorted(maps.Keys(stuck)) {
		t.Row(id, stuck[id])
	}
}
