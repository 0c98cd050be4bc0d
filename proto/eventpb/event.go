// Package eventpb is sandboxes' lifecycle events, and how users see them.
package eventpb

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"

	"skerry.dev/skerry/proto/api"
)

// These are in the order of Event_Type.
var (
	typeNames = api.LifecycleTypes()
	labels    = []string{
		"create", "update", "pause", "resume", "checkpoint", "kill", "timeout", "loss", "rewind", "move", "failover",
	}
)

// Name returns the type as the API gives it.
func (t Event_Type) Name() string { return nameIn(typeNames, t) }

// nameIn allows for the type of a later release.
func nameIn(names []string, t Event_Type) string {
	if t < 0 || int(t) >= len(names) {
		return t.String()
	}
	return names[t]
}

// ParseType undoes Name.
func ParseType(name string) (_ Event_Type, ok bool) {
	i := slices.Index(typeNames, name)
	return Event_Type(i), i >= 0
}

// An Item is an event with its sandbox.
type Item struct {
	Subject *Subject
	Event   *Event
}

// Items returns the events, each with the sandbox.
func (s *SandboxEvents) Items() []Item {
	items := make([]Item, len(s.Events))
	for i, e := range s.Events {
		items[i] = Item{s.Subject, e}
	}
	return items
}

// Group undoes SandboxEvents.Items, for items of any of one tenant's sandboxes. It keeps their order.
func Group(items []Item) (groups []*SandboxEvents) {
	bySandbox := map[string]*SandboxEvents{}
	for _, item := range items {
		group := bySandbox[item.Subject.SandboxId]
		if group == nil {
			group = &SandboxEvents{Subject: item.Subject}
			bySandbox[item.Subject.SandboxId] = group
			groups = append(groups, group)
		}
		group.Events = append(group.Events, item.Event)
	}
	return groups
}

// Compare is the order of a tenant's events, oldest first. It is the same in every region, so that a
// gateway can merge their lists.
func Compare(a, b Item) int {
	return cmp.Or(cmp.Compare(a.Event.UnixMs, b.Event.UnixMs), cmp.Compare(a.Subject.SandboxId, b.Subject.SandboxId))
}

// Position returns the item's place in that order.
func (i Item) Position() *Position {
	return &Position{UnixMs: i.Event.UnixMs, SandboxId: i.Subject.SandboxId}
}

// Item returns one that is only good for Compare.
func (p *Position) Item() Item {
	return Item{&Subject{SandboxId: p.SandboxId}, &Event{UnixMs: p.UnixMs}}
}

// ID follows from the event, so every region that has the event gives it the same.
func (i Item) ID() string {
	e := i.Event
	// After a failover, both regions may report the start or the end of a sandbox, which has only one of each.
	if e.Type == Event_TYPE_CREATED || e.Type == Event_TYPE_KILLED {
		return uuidOf("event", i.Subject.SandboxId, int32(e.Type))
	}
	return uuidOf("event", i.Subject.SandboxId, int32(e.Type), e.UnixMs, e.Region)
}

func uuidOf(parts ...any) string {
	return uuid.NewSHA1(uuid.NameSpaceOID, fmt.Appendln(nil, parts...)).String()
}

// Public returns the event as the API lists it.
func (i Item) Public() api.LifecycleEvent {
	s, e := i.Subject, i.Event
	return api.LifecycleEvent{
		Version:     "v2",
		ID:          i.ID(),
		Type:        e.Type.Name(),
		Timestamp:   timeOf(e.UnixMs),
		Category:    "lifecycle",
		Label:       nameIn(labels, e.Type),
		Data:        i.data(),
		SandboxID:   s.SandboxId,
		ExecutionID: uuidOf("execution", s.SandboxId, e.ExecutionUnixMs),
		TemplateID:  s.TemplateId,
		BuildID:     e.Image,
		Tenant:      s.Tenant,
	}
}

func (i Item) data() api.EventData {
	e := i.Event
	data := api.EventData{
		Metadata:     map[string]string{},
		Region:       e.Region,
		State:        api.StateRunning,
		SetTimeout:   optionalTime(e.EndUnixMs),
		Reason:       e.Reason,
		Detail:       e.Detail,
		From:         e.From,
		RewoundTo:    optionalTime(e.StateUnixMs),
		SnapshotID:   e.SnapshotId,
		CheckpointID: e.CheckpointId,
		Step:         e.Step,
	}
	maps.Copy(data.Metadata, i.Subject.Metadata)
	if e.Paused {
		data.State = api.StatePaused
	}
	if e.Type == Event_TYPE_LOST || e.Type == Event_TYPE_KILLED {
		data.State = ""
	}
	if e.Type == Event_TYPE_KILLED {
		data.KillReason, data.Reason = e.Reason, ""
	}
	if e.Type == Event_TYPE_PAUSED || e.Type == Event_TYPE_KILLED && !e.Paused {
		data.Execution = &api.Execution{
			StartedAt:    timeOf(e.ExecutionUnixMs),
			CPUs:         e.Cpus,
			MemoryMB:     e.MemoryMb,
			Milliseconds: max(0, e.UnixMs-e.ExecutionUnixMs),
		}
	}
	return data
}

func timeOf(unixMs int64) time.Time { return time.UnixMilli(unixMs).UTC() }

func optionalTime(unixMs int64) *time.Time {
	if unixMs == 0 {
		return nil
	}
	return new(timeOf(unixMs))
}

// Payload returns the body of a request to a webhook. E2B has sent its fields in camel case and in
// snake case, and there are receivers for either, so it has both.
func (i Item) Payload() ([]byte, error) {
	e := i.Public()
	return json.Marshal(struct {
		api.LifecycleEvent
		Category    string        `json:"event_category"`
		Label       string        `json:"event_label"`
		Data        api.EventData `json:"event_data"`
		SandboxID   string        `json:"sandbox_id"`
		ExecutionID string        `json:"sandbox_execution_id"`
		TemplateID  string        `json:"sandbox_template_id"`
		BuildID     string        `json:"sandbox_build_id"`
		Tenant      string        `json:"sandbox_team_id"`
	}{e, e.Category, e.Label, e.Data, e.SandboxID, e.ExecutionID, e.TemplateID, e.BuildID, e.Tenant})
}
