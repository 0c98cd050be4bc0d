package restore

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/backuppb"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/region/consensus/backup"
)

const (
	// maxReissued keeps an entry of the federation's log small.
	maxReissued = 2048

	finishAgain = "run `skerry restore finish` again"
)

// Finish ends every quarantine: it repairs the ownership records, lets the federation go on, and
// then each region. It does nothing if nothing is quarantined, and may be repeated after an error.
func (d Deployment) Finish(ctx context.Context, opts api.FinishRestore) (api.Restoration, error) {
	result := api.Restoration{Effects: []api.Effect{}}
	federation, err := d.ownerships(ctx)
	if err != nil {
		return result, err
	}
	d.Directory = federation.Directory // the gateway's own may be from before a restore
	if d.Directory.Quarantined {
		result.Held = append(result.Held, nameOf(backup.Federation))
	}
	reviews, absent := d.review(ctx, d.Directory.Quarantined)
	var quarantined []string
	for _, region := range d.regions() {
		if reviews[region].GetQuarantined() {
			quarantined = append(quarantined, region)
			result.Held = append(result.Held, nameOf(region))
		} else if absent[region] != nil {
			const format = "%s: %s; if it returns, it discards the durable sandboxes that it no longer owns"
			result.Doubts = append(result.Doubts, fmt.Sprintf(format, nameOf(region), failure.Message(absent[region])))
		}
	}
	if len(result.Held) == 0 {
		return result, ctx.Err()
	}

	// A sandbox whose record is missing is taken to have ended, so these must be no older than the reviews.
	federation, err = d.ownerships(ctx)
	if err != nil {
		return result, err
	}
	repair := newOwnershipRepair(federation, reviews)
	changes := repair.changes()
	effects, doubts, err := d.settle(ctx, quarantined, repair, true)
	result.Effects = effects
	result.Doubts = append(result.Doubts, doubts...)
	if err != nil || opts.DryRun {
		return result, err
	}
	if len(result.Doubts) > 0 && !opts.Partial {
		return result, api.Errorf(http.StatusConflict, "%s. Mend that, or go on with --partial; nothing has been changed",
			strings.Join(result.Doubts, ". "))
	}

	if err := d.reissue(ctx, repair, changes); err != nil {
		return result, refusal(backup.Federation, err, finishAgain)
	}
	result.Effects, _, err = d.settle(ctx, quarantined, repair, false)
	return result, err
}

// ownerships returns the federation's records, and its directory.
func (d Deployment) ownerships(ctx context.Context) (*backuppb.Ownerships, error) {
	reply, err := ask(ctx, d, backup.Federation, func(client backuppb.BackupClient) (*backuppb.Ownerships, error) {
		return client.GetTitles(ctx, &backuppb.GetOwnershipsRequest{})
	})
	if err != nil {
		return nil, refusal(backup.Federation, err, "start it, or restore or recover it")
	}
	return reply, nil
}

// settle ends the quarantine of regions, or in a dry run only tells what that would do.
func (d Deployment) settle(
	ctx context.Context, regions []string, repair *ownershipRepair, dryRun bool,
) (effects []api.Effect, doubts []string, _ error) {
	call := func(region string, client backuppb.BackupClient) (*backuppb.SettleResponse, error) {
		return client.Settle(ctx, repair.settleRequest(region, dryRun))
	}
	replies, errs := askEach(ctx, d, regions, call)
	effects = append([]api.Effect{}, repair.effects...)
	for _, region := range regions {
		effects = append(effects, backuppb.Effects(replies[region].GetEffects()).Describe(region)...)
		for _, doubt := range replies[region].GetDoubts() {
			doubts = append(doubts, nameOf(region)+": "+doubt)
		}
	}
	if repair.rewound {
		effects = append(effects, d.federationEffects(repair.reviews)...)
	}
	sortEffects(effects)
	return effects, doubts, firstRefusal(errs, finishAgain)
}

// reissue commits the changes, ends the federation's quarantine, and gives repair the new records.
func (d Deployment) reissue(
	ctx context.Context, repair *ownershipRepair, changes map[string]*directorypb.Ownership,
) error {
	var batches []*directorypb.Reissue
	for chunk := range slices.Chunk(slices.Sorted(maps.Keys(changes)), maxReissued) {
		batch := &directorypb.Reissue{Ownerships: map[string]*directorypb.Ownership{}}
		for _, id := range chunk {
			batch.Ownerships[id] = changes[id]
		}
		batches = append(batches, batch)
	}
	if repair.rewound {
		batches = append(batches, &directorypb.Reissue{Release: true})
	}
	for _, batch := range batches {
		reply, err := ask(ctx, d, backup.Federation, func(client backuppb.BackupClient) (*backuppb.Ownerships, error) {
			return client.Reissue(ctx, batch)
		})
		if err != nil {
			return err
		}
		for id := range batch.Ownerships {
			repair.set(id, reply.Ownerships[id])
		}
	}
	return nil
}

// federationEffects compares a directory that has gone back in time with the stores.
func (d Deployment) federationEffects(reviews map[string]*backuppb.ReviewResponse) []api.Effect {
	listed := map[string]bool{}
	var ready []*directorypb.Image
	for _, build := range directorypb.NewRevision(d.Directory).Templates.Builds(directorypb.Build_STATE_READY) {
		if image := build.Spec.GetImage(); image != nil {
			ready = append(ready, image)
			listed[image.Id] = true
		}
	}
	effects := d.missingImages(ready, reviews)
	for region, review := range reviews {
		for _, image := range review.UnusedImages {
			if !listed[image.Id] {
				effects = append(effects, api.Effect{
					Region: region,
					Action: api.EffectDestroyed,
					Kind:   "template's image",
					Name:   image.Tenant + "/" + image.Id,
					Why:    "no template has it",
				})
			}
		}
	}
	for _, key := range d.Directory.Keys {
		effects = append(effects, api.Effect{
			Action: api.EffectNoted,
			Kind:   "key",
			Name:   key.Id,
			Why:    "it is valid; if it was revoked since, revoke it again",
		})
	}
	return effects
}
