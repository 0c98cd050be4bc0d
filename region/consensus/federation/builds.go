package federation

import (
	"slices"

	"skerry.dev/skerry/proto/directorypb"
)

const (
	// maxTenantBuilding bounds a tenant's builds that are queued or running.
	maxTenantBuilding = 10_000
	// maxUnqueued is that bound for the builds of release 33eca20. Its entries have to have the
	// same result on every voter, and whenever the log is replayed.
	maxUnqueued = 20
	// maxUnfinished bounds one template's builds that have not ended.
	maxUnfinished = 1000
	// maxUntagged is how many builds a template remembers that have no tag.
	maxUntagged = 20
)

func editTemplate(t *directorypb.OwnTemplate, c *directorypb.TemplateChange) error {
	b := t.Build(c.BuildId)
	switch kind := c.Kind.(type) {
	case *directorypb.TemplateChange_Add:
		return addBuild(t, kind.Add)
	case *directorypb.TemplateChange_Start:
		if b == nil {
			return refuse("the build has been given up; request another")
		}
		if b.State == directorypb.Build_STATE_WAITING {
			b.State = directorypb.Build_STATE_BUILDING
			b.Spec = kind.Start.Spec
			b.Base, b.Sources = kind.Start.Base, kind.Start.Sources
			b.Queued = kind.Start.Queued
			b.Joins = kind.Start.Joins
			b.PreviousId = kind.Start.PreviousId
		}
	case *directorypb.TemplateChange_Dequeue:
		if b != nil {
			b.Queued = false
		}
	case *directorypb.TemplateChange_Withdraw:
		if b != nil && b.State == directorypb.Build_STATE_WAITING {
			removeBuild(t, b)
		}
	case *directorypb.TemplateChange_Finish:
		if b != nil && b.Outcome == nil {
			finish(t, b, kind.Finish, c.NowUnixMs)
		}
	case *directorypb.TemplateChange_Tag:
		if b.GetState() != directorypb.Build_STATE_READY {
			return refuse("only a build that is ready can have a tag")
		}
		for _, name := range kind.Tag.Tags {
			t.Tags[name] = &directorypb.Tag{BuildId: b.Id, CreatedUnixMs: c.NowUnixMs}
		}
	case *directorypb.TemplateChange_Untag:
		for _, name := range kind.Untag.Tags {
			delete(t.Tags, name)
		}
	default:
		return refuse("unknown kind of change")
	}
	return nil
}

func addBuild(t *directorypb.OwnTemplate, b *directorypb.Build) error {
	if t.Build(b.Id) != nil {
		return nil
	}
	if len(t.Unfinished()) >= maxUnfinished {
		return refuse("template %s has %d builds that have not ended; wait for them, or cancel them", t.Name, maxUnfinished)
	}
	t.Builds = append(t.Builds, b)
	t.BuildCount++
	return nil
}

func removeBuild(t *directorypb.OwnTemplate, b *directorypb.Build) {
	t.Builds = slices.DeleteFunc(t.Builds, func(other *directorypb.Build) bool { return other == b })
	t.BuildCount--
}

func finish(t *directorypb.OwnTemplate, b *directorypb.Build, outcome *directorypb.Outcome, now int64) {
	if outcome.Unchanged {
		previous := t.Tagged(b.PreviousId)
		switch {
		case previous == nil:
			outcome = &directorypb.Outcome{Failure: "the image that it was to share has just been dropped; build again"}
		case t.ImageReference != "": // nodes keep the copies that they have of the previous build
			removeBuild(t, b)
			return
		default:
			b.Spec.Image = previous.Spec.Image
			outcome.ImageBytes = previous.Outcome.GetImageBytes()
			outcome.Layers = previous.Outcome.GetLayers()
		}
	}
	b.State = directorypb.Build_STATE_READY
	b.Outcome = outcome
	b.FinishedUnixMs = now
	b.Base, b.Sources = nil, nil
	b.Queued = false
	b.Joins = ""
	b.PreviousId = ""
	if outcome.Failure != "" {
		b.State = directorypb.Build_STATE_FAILED
		return
	}
	forgetOldInputs(t)
	for _, name := range b.Tags {
		// Of two builds that overlap, the one that was asked for later is wanted.
		if slices.Index(t.Builds, t.Tagged(name)) < slices.Index(t.Builds, b) {
			t.Tags[name] = &directorypb.Tag{BuildId: b.Id, CreatedUnixMs: now}
		}
	}
}

// forgetOldInputs keeps the history small. A new build is compared only with the last that is ready.
func forgetOldInputs(t *directorypb.OwnTemplate) {
	last := t.LastReady()
	for _, b := range t.Builds {
		if b != last && b.Outcome != nil {
			b.Outcome.Inputs = nil
			b.Outcome.Pulled = nil
		}
	}
}

// forgetOldBuilds keeps one image without a tag: creates may be on their way to it,
// and its user may want to go back.
func forgetOldBuilds(t *directorypb.OwnTemplate) {
	needed := map[string]bool{}
	for _, tag := range t.Tags {
		needed[tag.BuildId] = true
	}
	for _, b := range t.Builds {
		if b.State == directorypb.Build_STATE_BUILDING {
			needed[b.Id] = true
			needed[b.PreviousId] = true
		}
	}
	keptImages := map[string]bool{}
	for _, b := range t.Builds {
		if needed[b.Id] && b.State == directorypb.Build_STATE_READY {
			keptImages[b.Spec.GetImage().GetId()] = true
		}
	}

	untagged, spared := 0, false
	for i, b := range slices.Backward(t.Builds) {
		image := b.Spec.GetImage().GetId()
		switch ready := b.State == directorypb.Build_STATE_READY; {
		case needed[b.Id]:
			continue
		case ready && b.KeepMs != 0 && keptImages[image]:
			// It has joined another build, or changed nothing, so it costs nothing to keep ready.
		case ready && !spared:
			spared = true
			keptImages[image] = true
			continue
		case ready:
			b.State = directorypb.Build_STATE_RETIRED
		}
		untagged++
		if untagged > maxUntagged && !isWatched(b, t.UpdatedUnixMs) {
			t.Builds[i] = nil
		}
	}
	t.Builds = slices.DeleteFunc(t.Builds, func(b *directorypb.Build) bool { return b == nil })
}

// isWatched reports whether a build's client may still ask about it.
func isWatched(b *directorypb.Build, now int64) bool {
	return b.KeepMs != 0 && (b.Outcome == nil || now < b.FinishedUnixMs+b.KeepMs)
}

// checkBuilding takes how many builds a tenant has under way or queued, with one that has just been started.
func checkBuilding(building int, started *directorypb.Build) error {
	limit := maxTenantBuilding
	if started.KeepMs == 0 {
		limit = maxUnqueued
	}
	if building > limit {
		return refuse("a tenant has at most %d builds under way or queued; wait for one", limit)
	}
	return nil
}

// regionMayChange reports whether a region's leader may make a change to a template, which may be
// nil. It sees its own builds through, and drops the implicit templates that it has built.
func regionMayChange(region string, t *directorypb.OwnTemplate, c *directorypb.TemplateChange) bool {
	switch c.GetKind().(type) {
	case *directorypb.TemplateChange_Dequeue, *directorypb.TemplateChange_Finish, *directorypb.TemplateChange_Withdraw:
		b := t.Build(c.BuildId)
		return b == nil || b.Region == region
	case *directorypb.TemplateChange_RemoveCreatedUnixMs:
		return t.GetImageReference() != "" && t.LastBuild().Region == region
	}
	return false
}
