package restore

import (
	"cmp"
	"context"
	"io"
	"maps"
	"net/http"
	"slices"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/backuppb"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/consensus/backup"
)

// Restore takes groups that run back to a backup. It changes nothing until it has checked
// all of the file, and every group has said that it can. Regions may be quarantined afterwards.
func (d Deployment) Restore(
	ctx context.Context, file io.Reader, adminKey string, opts api.RestoreOptions,
) (api.Restoration, error) {
	named := slices.Clone(opts.Regions)
	if opts.Federation {
		named = append(named, backup.Federation)
	}
	parts, err := readParts(file, adminKey, named)
	if err != nil {
		return api.Restoration{}, err
	}
	result := api.Restoration{Effects: []api.Effect{}}
	for region := range parts {
		if region == backup.Federation || d.Directory.Regions[region] != nil {
			continue
		}
		if len(named) > 0 {
			return result, api.Errorf(http.StatusNotFound,
				"the deployment has no region %s now; join a scheduler and a node for it first", region)
		}
		delete(parts, region)
		result.Effects = append(result.Effects, api.Effect{
			Action: api.EffectGone,
			Kind:   "region",
			Name:   region,
			Why:    "it is no longer part of the deployment",
		})
	}

	restore := func(dryRun bool) (map[string]*backuppb.RestoreResponse, map[string]error) {
		call := func(group string, client backuppb.BackupClient) (*backuppb.RestoreResponse, error) {
			req := &backuppb.RestoreRequest{Data: parts[group], DryRun: dryRun, RevokedKeys: opts.RevokedKeys, Hold: opts.Hold}
			if group == backup.Federation {
				return client.RestoreFederation(ctx, req)
			}
			return client.RestoreRegion(ctx, req)
		}
		return askEach(ctx, d, slices.Collect(maps.Keys(parts)), call)
	}
	replies, errs := restore(true)
	if len(errs) > 0 {
		return result, firstRefusal(errs, "nothing has been changed")
	}
	if images := replies[backup.Federation].GetImages(); len(images) > 0 {
		reviews, _ := d.review(ctx, true)
		result.Effects = append(result.Effects, d.missingImages(images, reviews)...)
	}
	if !opts.DryRun {
		replies, errs = restore(false)
		if len(errs) > 0 {
			return result, firstRefusal(errs, "the restore is half done, and can be repeated")
		}
	}
	for group, reply := range replies {
		result.Effects = append(result.Effects, backuppb.Effects(reply.Effects).Describe(group)...)
	}
	sortEffects(result.Effects)
	return result, nil
}

// readParts returns those of the named groups, or if none is named, all.
func readParts(file io.Reader, adminKey string, named []string) (map[string][]byte, error) {
	isWanted := func(group string) bool { return len(named) == 0 || slices.Contains(named, group) }
	_, parts, err := backup.ReadParts(file, adminKey, isWanted)
	if err != nil {
		return nil, api.Errorf(http.StatusBadRequest, "%v", err)
	}
	for _, group := range named {
		if parts[group] == nil {
			return nil, api.Errorf(http.StatusBadRequest,
				"the backup does not have %.80s; `skerry backup inspect` shows what it has", nameOf(group))
		}
	}
	return parts, nil
}

// review asks every region what it has.
func (d Deployment) review(
	ctx context.Context, withStore bool,
) (map[string]*backuppb.ReviewResponse, map[string]error) {
	return askEach(ctx, d, d.regions(), func(_ string, client backuppb.BackupClient) (*backuppb.ReviewResponse, error) {
		return client.Review(ctx, &backuppb.ReviewRequest{WithStore: withStore})
	})
}

// missingImages tells of the images that no region is known to have.
func (d Deployment) missingImages(
	images []*directorypb.Image, reviews map[string]*backuppb.ReviewResponse,
) (effects []api.Effect) {
	found := map[string]bool{}
	for _, review := range reviews {
		for _, image := range review.Images {
			found[image.Id] = true
		}
	}
	for _, image := range images {
		if !found[image.Id] {
			effects = append(effects, api.Effect{
				Action: api.EffectGone, Kind: "template's image", Name: image.Tenant + "/" + image.Id,
				Why: "no store was found to have it; copy it back, or build the template again",
			})
		}
	}
	return effects
}

func sortEffects(effects []api.Effect) {
	slices.SortFunc(effects, func(a, b api.Effect) int {
		return cmp.Or(cmp.Compare(a.Region, b.Region), cmp.Compare(a.Action, b.Action), cmp.Compare(a.Kind, b.Kind),
			cmp.Compare(a.Why, b.Why), cmp.Compare(a.Name, b.Name))
	})
}
