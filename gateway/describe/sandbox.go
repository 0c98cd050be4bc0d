// Package describe turns the regions' records into what the API shows, where several groups of
// handlers show the same thing.
package describe

import (
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/volumepb"
)

// Time returns a record's time as the API shows it.
func Time(unixMs int64) time.Time { return time.UnixMilli(unixMs).UTC() }

// Sandbox describes one without its tokens, its domain and its network.
func Sandbox(s *schedulerpb.Sandbox) api.Sandbox {
	d := api.Sandbox{
		SandboxID:    s.Id,
		TemplateID:   s.TemplateId,
		Alias:        s.TemplateId,
		ClientID:     s.Home(),
		EnvdVersion:  api.EnvdVersion,
		StartedAt:    Time(s.StartedUnixMs),
		EndAt:        Time(s.EndUnixMs),
		CPUCount:     s.Cpus,
		MemoryMB:     s.MemoryMb,
		DiskSizeMB:   s.DiskMb,
		State:        api.StateRunning,
		Metadata:     s.Metadata,
		Lifecycle:    api.Lifecycle{OnTimeout: api.OnTimeoutKill, AutoResume: s.Lifecycle.GetWakeOnTraffic()},
		VolumeMounts: mounts(s.Mounts),
	}
	if s.Lifecycle.GetPauseOnTimeout() {
		d.Lifecycle.OnTimeout = api.OnTimeoutPause
	}
	if retention := s.Lifecycle.GetRetentionMs(); retention != 0 {
		d.PausedRetentionSeconds = new(retention / 1000)
	}
	d.Durability = durability(s)
	if s.Asleep() {
		d.State = api.StatePaused
		d.PauseMode = Mode(s.Saved)
	}
	if s.ExpiresUnixMs != 0 {
		d.ExpiresAt = new(Time(s.ExpiresUnixMs))
	}
	return d
}

// Mode says what a pause or a snapshot has kept.
func Mode(saved *nodepb.Saved) string {
	if saved.GetDiskOnly() {
		return api.ModeFilesystem
	}
	return api.ModeFull
}

func mounts(mounted []*volumepb.Mount) (all []api.VolumeMount) {
	for _, m := range mounted {
		all = append(all, api.VolumeMount{Name: m.Name, Path: m.Path})
	}
	return all
}

// Checkpoint returns nil for nil.
func Checkpoint(c *schedulerpb.Checkpoint) *api.Checkpoint {
	if c == nil {
		return nil
	}
	return &api.Checkpoint{ID: c.Id, TakenAt: Time(c.TakenUnixMs)}
}

// durability returns nil for an ordinary sandbox.
func durability(s *schedulerpb.Sandbox) *api.Durability {
	d := s.Durability
	if d == nil {
		return nil
	}
	shown := &api.Durability{
		IntervalSeconds: float64(d.IntervalMs) / 1000, Survives: api.SurvivesNode, Note: d.Problem,
		Checkpoint: Checkpoint(d.Last), Unchanged: d.Unchanged || s.Asleep(),
	}
	if d.Safe != nil {
		shown.Survives = api.SurvivesRegion
		shown.Standby = s.Ownership.GetStandby()
		shown.Checkpoint = Checkpoint(d.Safe)
	}
	if shown.Checkpoint != nil {
		shown.CheckpointAgeSeconds = max(0, time.Since(shown.Checkpoint.TakenAt).Round(time.Millisecond).Seconds())
	}
	for _, event := range s.Events {
		if event.Checkpoint != nil {
			shown.RestoredFrom = Checkpoint(event.Checkpoint)
		}
	}
	return shown
}
