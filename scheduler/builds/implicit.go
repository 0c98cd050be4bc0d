package builds

import (
	"cmp"
	"slices"
	"time"

	"skerry.dev/skerry/proto/directorypb"
)

const (
	// keepUnused is how long an implicit template outlasts its last create. Gateways mark it as
	// used at least once a day, so that day is added.
	keepUnused = 8 * 24 * time.Hour
	// keepAtLeast is for one whose tenant is short of room, or whose image could not be pulled.
	keepAtLeast = 10 * time.Minute
	// crowdedPercent of a limit leaves room for the images that are named between two sweeps.
	crowdedPercent = 90
	sweepEvery     = time.Minute
)

// dropUnused removes the implicit templates that this region has built, once creates have stopped
// naming their images. Their sandboxes and snapshots keep those images.
func (d *dispatcher) dropUnused(templates *directorypb.TemplateSet) {
	if time.Since(d.swept) < sweepEvery {
		return
	}
	d.swept = time.Now()
	unused := findUnused(templates, d.term.Directory.Current().Tenants, d.swept)
	isElsewhere := func(t *directorypb.OwnTemplate) bool { return t.LastBuild().Region != d.term.Region }
	unused = slices.DeleteFunc(unused, isElsewhere)
	if len(unused) == 0 {
		return
	}
	d.workers.Try("unused templates", func() {
		for _, t := range unused {
			isStillUnused := d.term.Directory.Templates().Get(t.Tenant, t.Name).GetUpdatedUnixMs() == t.UpdatedUnixMs
			if isStillUnused && !d.term.IsOver() {
				remove := &directorypb.TemplateChange_RemoveCreatedUnixMs{RemoveCreatedUnixMs: t.CreatedUnixMs}
				d.apply(t, nil, &directorypb.TemplateChange{Kind: remove})
			}
		}
	})
}

// findUnused returns the implicit templates to drop. A tenant that is near its limit on templates or on
// stored bytes loses the least lately used early, so that it can go on naming new images.
func findUnused(
	templates *directorypb.TemplateSet, tenants map[string]*directorypb.Tenant, now time.Time,
) (unused []*directorypb.OwnTemplate) {
	age := func(t *directorypb.OwnTemplate) time.Duration { return now.Sub(time.UnixMilli(t.UpdatedUnixMs)) }
	idle := map[string][]*directorypb.OwnTemplate{}
	for t := range templates.All() {
		if t.ImageReference != "" && len(t.Unfinished()) == 0 && age(t) > keepAtLeast {
			idle[t.Tenant] = append(idle[t.Tenant], t)
		}
	}
	limits := directorypb.NewTemplateLimits()
	for tenant, candidates := range idle {
		slices.SortStableFunc(candidates, func(a, b *directorypb.OwnTemplate) int { return cmp.Compare(age(b), age(a)) })
		left := templates
		for _, t := range candidates {
			usage := left.UsageOf(tenant)
			isCrowded := isNear(uint64(usage.Templates), uint64(limits.TenantTemplates)) ||
				isNear(usage.Bytes, limits.TenantBytes) || isNear(usage.ImageBytes, tenants[tenant].GetMaxStoredBytes())
			if isCrowded || len(t.Tags) == 0 || age(t) > keepUnused {
				unused = append(unused, t)
				left = left.Without(t)
			}
		}
	}
	return unused
}

// isNear takes zero for no limit.
func isNear(amount, limit uint64) bool { return limit != 0 && amount > limit/100*crowdedPercent }
