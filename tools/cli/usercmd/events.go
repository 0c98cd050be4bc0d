package usercmd

import (
	"cmp"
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

// lateEvents is how far behind the newest an event may turn up, for example from another region.
const lateEvents = 30 * time.Second

func lifecycleEventsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "events [ID]",
		Short: "Show what has happened to one sandbox, or to all",
		Args:  cobra.MaximumNArgs(1),
	}
	p := &eventPrinter{seen: map[string]time.Time{}}
	cmd.Flags().StringSliceVar(&p.options.Types, "types", nil, "only events of these `TYPES`, such as paused,killed")
	cmd.Flags().IntVar(&p.limit, "limit", 50, "how many of the latest events to show")
	cmd.Flags().BoolVarP(&p.follow, "follow", "f", false, "go on showing new events")
	cmd.Flags().BoolVar(&p.asJSON, "json", false, "print a line of JSON for each event")
	call := remote.WithClient(cmd, func(ctx context.Context, client *skerry.Client, args []string) (struct{}, error) {
		if len(args) > 0 {
			p.options.SandboxID = args[0]
		}
		p.options.Types = fullEventTypes(p.options.Types)
		p.events, p.out, p.warnings = client.Events, cmd.OutOrStdout(), cmd.ErrOrStderr()
		return struct{}{}, p.run(ctx)
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if p.limit < 1 || p.limit > api.MaxEventsOffset {
			return fmt.Errorf("--limit must be from 1 to %d", api.MaxEventsOffset)
		}
		_, err := call(cmd.Context(), args)
		return err
	}
	return cmd
}

// fullEventTypes lets users leave out what all types start with.
func fullEventTypes(given []string) (types []string) {
	for _, name := range given {
		name = strings.ToLower(strings.TrimSpace(name))
		types = append(types, api.LifecyclePrefix+strings.TrimPrefix(name, api.LifecyclePrefix))
	}
	return types
}

// An eventPrinter is one run of `skerry events`.
type eventPrinter struct {
	options        skerry.EventOptions
	limit          int
	follow, asJSON bool
	events         skerry.Events
	out, warnings  io.Writer

	// seen has the times of the events since horizon that have been shown, by their IDs.
	seen    map[string]time.Time
	horizon time.Time
	missing string
}

func (p *eventPrinter) run(ctx context.Context) error {
	for limit := p.limit; ; limit = api.MaxEventsOffset {
		events, err := p.fetch(ctx, limit)
		if p.follow && ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
		if p.options.SandboxID != "" && len(events) > 0 { // a name would be of no use once the sandbox has ended
			p.options.SandboxID = events[0].SandboxID
		}
		if len(events) == limit { // there may be older ones, which are not wanted
			p.horizon = events[0].Timestamp
		}
		if err := p.print(events); err != nil || !p.follow {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(followEvery):
		}
	}
}

// fetch returns the latest events since the horizon, oldest first. It may give one twice.
func (p *eventPrinter) fetch(ctx context.Context, limit int) (events []api.LifecycleEvent, _ error) {
	for isFull := true; isFull && len(events) < limit; {
		options := p.options
		options.Offset, options.Limit = len(events), min(limit-len(events), api.MaxEventsPage)
		page, err := p.events.List(ctx, options)
		if err != nil {
			return nil, err
		}
		p.warnOfMissing(strings.Join(page.MissingRegions, ","))
		recent := slices.DeleteFunc(page.Items, func(e api.LifecycleEvent) bool { return e.Timestamp.Before(p.horizon) })
		events = append(events, recent...)
		isFull = len(recent) == options.Limit
	}
	slices.Reverse(events)
	return events, nil
}

func (p *eventPrinter) warnOfMissing(regions string) {
	if regions != "" && regions != p.missing {
		output.Complain(p.warnings, "events are left out, since these regions did not answer: "+regions)
	}
	p.missing = regions
}

func (p *eventPrinter) print(events []api.LifecycleEvent) error {
	for _, e := range events {
		if _, ok := p.seen[e.ID]; ok {
			continue
		}
		p.seen[e.ID] = e.Timestamp
		if err := writeEvent(p.out, e, p.asJSON); err != nil {
			return err
		}
		if late := e.Timestamp.Add(-lateEvents); late.After(p.horizon) {
			p.horizon = late
		}
	}
	maps.DeleteFunc(p.seen, func(_ string, at time.Time) bool { return at.Before(p.horizon) })
	return nil
}

func writeEvent(out io.Writer, e api.LifecycleEvent, asJSON bool) error {
	if asJSON {
		return output.WriteJSON(out, e, "")
	}
	line := fmt.Sprintf("%s  %s  %-12s  %s  %s", e.Timestamp.Format("2006-01-02T15:04:05.000Z07:00"), e.SandboxID,
		strings.TrimPrefix(e.Type, api.LifecyclePrefix), e.Data.Region, summaryOf(e.Data))
	_, err := fmt.Fprintln(out, output.OneLine(strings.TrimSpace(line)))
	return err
}

func summaryOf(d api.EventData) string {
	parts := []string{cmp.Or(d.Detail, d.KillReason, d.Reason)}
	if d.From != "" && d.Detail == "" {
		parts = append(parts, "from "+d.From)
	}
	if d.SetTimeout != nil {
		parts = append(parts, "until "+d.SetTimeout.Format(time.RFC3339))
	}
	if d.RewoundTo != nil {
		parts = append(parts, "back to "+d.RewoundTo.Format(time.RFC3339))
	}
	if d.Step != nil {
		parts = append(parts, fmt.Sprint("step ", *d.Step))
	}
	parts = append(parts, cmp.Or(d.SnapshotID, d.CheckpointID))
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ")
}
