package builds

import (
	"time"

	"skerry.dev/skerry/proto/directorypb"
)

const (
	// keepUnused is how long an implicit template outlasts its last create. Gateways mark it as
	// used once a day, so that day is added.
	keepUnused = 8 * 24 * time.Hour
	// keepFailed is for one whose image could not be pulled, so that its log can be read.
	keepFailed = 10 * time.Minute
	sweepEvery = time.Minute
)

// dropUnused removes the implicit templates that this region has built, once creates have stopped
// naming their images. Their sandboxes and snapshots keep those images.
func (d *dispatcher) dropUnused(templates *directorypb.TemplateSet) {
	if time.Since(d.swept) < sweepEvery {
		return
	}
	d.swept = time.Now()
	var unused []*directorypb.OwnTemplate
	for t := range templates.All() {
		if isUnused(t, d.swept) && t.LastBuild().Region == d.term.Region {
			unused = append(unused, t)
		}
	}
	if len(unused) == 0 {
		return
	}
	d.workers.Try("unused templates", func() {
		for _, t := range unused {
			if isUnused(d.term.Directory.Templates().Get(t.Tenant, t.Name), time.Now()) && !d.term.IsOver() {
				remove := &directorypb.TemplateChange_RemoveCreatedUnixMs{RemoveCreatedUnixMs: t.CreatedUnixMs}
				d.apply(t, nil, &directorypb.TemplateChange{Kind: remove})
			}
		}
	})
}

func isUnused(t *directorypb.OwnTemplate, now time.Time) bool {
	if t.GetImageReference() == "" || len(t.Unfinished()) > 0 {
		return false
	}
	keep := keepUnused
	if len(t.Tags) == 0 {
		keep = keepFailed
	}
	return now.Sub(time.UnixMilli(t.UpdatedUnixMs)) > keep
}
