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
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/region/consensus/backup"
)

// maxReissued keeps an entry of the federation's log small.
const maxReissued = 2048

// Finish ends every hold: it mends the titles, lets the federation go on, and then each
// region. It does nothing if nothing is held, and may be repeated after an error.
func (d Deployment) Finish(ctx context.Context, opts api.FinishRestore) (api.Restoration, error) {
	const repeat = "run `skerry restore finish` again"
	result := api.Restoration{Effects: []api.Effect{}}
	titles, err := d.titles(ctx)
	if err != nil {
		return result, err
	}
	d.Directory = titles.Directory // the gateway's own may be from before a restore
	if d.Directory.Quarantined {
		result.Held = append(result.Held, nameOf(backup.Federation))
	}
	reviews, absent := d.review(ctx, d.Directory.Quarantined)
	var held []string
	for _, region := range d.regions() {
		if reviews[region].GetQuarantined() {
			held, result.Held = append(held, region), append(result.Held, nameOf(region))
		} else if absent[region] != nil {
			result.Doubts = append(result.Doubts, fmt.Sprintf(
				"%s: %s; if it returns, it discards the durable sandboxes whose titles are not its own", nameOf(region), failure.Message(absent[region])))
		}
	}
	if len(result.Held) == 0 {
		return result, ctx.Err()
	}

	// A sandbox whose title is missing is taken to have ended, so these must be no older than the claims.
	if titles, err = d.titles(ctx); err != nil {
		return result, err
	}
	r := newRetitling(titles, reviews)
	changes := r.changes()
	settle := func(dryRun bool) (effects []api.Effect, doubts []string, _ error) {
		replies, errs := askEach(ctx, d, held, func(region string, client backuppb.BackupClient) (*backuppb.SettleResponse, error) {
			return client.Settle(ctx, r.settleRequest(region, dryRun))
		})
		effects = append([]api.Effect{}, r.effects...)
		for _, region := range held {
			effects = append(effects, backuppb.Effects(replies[region].GetEffects()).Describe(region)...)
			for _, doubt := range replies[region].GetDoubts() {
				doubts = append(doubts, nameOf(region)+": "+doubt)
			}
		}
		if r.rewound {
			effects = append(effects, d.federationEffects(reviews)...)
		}
		sortEffects(effects)
		return effects, doubts, firstRefusal(errs, repeat)
	}
	effects, doubts, err := settle(true)
	result.Effects, result.Doubts = effects, append(result.Doubts, doubts...)
	if err != nil || opts.DryRun {
		return result, err
	}
	if len(result.Doubts) > 0 && !opts.Partial {
		return result, api.Errorf(http.StatusConflict, "%s. Mend that, or go on with --partial; nothing has been changed", strings.Join(result.Doubts, ". "))
	}

	if err := d.reissue(ctx, r, changes); err != nil {
		return result, refusal(backup.Federation, err, repeat)
	}
	result.Effects, _, err = settle(false)
	return result, err
}

func (d Deployment) titles(ctx context.Context) (*backuppb.Ownerships, error) {
	titles, err := ask(ctx, d, backup.Federation, func(client backuppb.BackupClient) (*backuppb.Ownerships, error) {
		return client.GetTitles(ctx, &backuppb.GetOwnershipsRequest{})
	})
	if err != nil {
		return nil, refusal(backup.Federation, err, "start it, or restore or recover it")
	}
	return titles, nil
}

// reissue commits the changes, ends the federation's hold, and tells r how the titles then are.
func (d Deployment) reissue(ctx context.Context, r *retitling, changes map[string]*directorypb.Ownership) error {
	var batches []*directorypb.Reissue
	for chunk := range slices.Chunk(slices.Sorted(maps.Keys(changes)), maxReissued) {
		batch := &directorypb.Reissue{Ownerships: map[string]*directorypb.Ownership{}}
		for _, id := range chunk {
			batch.Ownerships[id] = changes[id]
		}
		batches = append(batches, batch)
	}
	if r.rewound {
		batches = append(batches, &directorypb.Reissue{Release: true})
	}
	for _, batch := range batches {
		reply, err := ask(ctx, d, backup.Federation, func(client backuppb.BackupClient) (*backuppb.Ownerships, error) { return client.Reissue(ctx, batch) })
		if err != nil {
			return err
		}
		for id := range batch.Ownerships {
			r.set(id, reply.Ownerships[id])
		}
	}
	return nil
}

func (r *retitling) settleRequest(region string, dryRun bool) *backuppb.SettleRequest {
	req := &backuppb.SettleRequest{Ownerships: map[string]*directorypb.Ownership{}, Tenants: map[string]string{}, DryRun: dryRun}
	for id, title := range r.titles {
		if born, _ := ids.BirthRegion(id); born == region || r.claim(id, region, backuppb.Claim_KIND_OWNED) != nil {
			req.Ownerships[id] = title
			if title.Owner != region && len(r.claims[id]) > 0 {
				req.Tenants[id] = r.claims[id][0].Tenant
			}
		}
	}
	return req
}

// federationEffects compares a directory that has gone back in time with the stores.
func (d Deployment) federationEffects(reviews map[string]*backuppb.ReviewResponse) []api.Effect {
	listed := map[string]bool{}
	var ready []*directorypb.Image
	for _, build := range d.Directory.Builds(directorypb.Build_STATE_READY) {
		if image := build.Spec.GetImage(); image != nil {
			ready, listed[image.Id] = append(ready, image), true
		}
	}
	effects := d.missingImages(ready, reviews)
	for region, review := range reviews {
		for _, image := range review.UnusedImages {
			if !listed[image.Id] {
				effects = append(effects, api.Effect{
					Region: region, Action: api.EffectDestroyed, Kind: "template's image", Name: image.Tenant + "/" + image.Id, Why: "no template has it",
				})
			}
		}
	}
	for _, key := range d.Directory.Keys {
		effects = append(effects, api.Effect{Action: api.EffectNoted, Kind: "key", Name: key.Id, Why: "it is valid; if it was revoked since, revoke it again"})
	}
	return effects
}
