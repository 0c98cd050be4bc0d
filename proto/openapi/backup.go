package openapi

import "skerry.dev/skerry/proto/api"

func init() {
	file := raw("application/octet-stream")
	area("Backups", "The state of the federation and of the regions, in one file that is encrypted under the admin key.",
		Operation{
			Route:   "POST /admin/backup",
			Summary: "Take a backup",
			Auth:    operator,
			Query:   []Param{boolean("partial", "Leave out the regions that are down.")},
			Replies: Replies{200: file},
		},
		Operation{
			Route:   "POST /admin/restore",
			Summary: "Restore from a backup: all of it, unless the federation or regions are named",
			Auth:    operator,
			Query: []Param{
				boolean("federation", "Restore tenants, keys, secrets and templates."),
				text("regions", "Those to restore, with commas between them."),
				boolean("revokedKeys", "Also bring back the keys that have been revoked since."),
				boolean("hold", "Hold the regions, even if nothing in their stores can come back yet."),
				boolean("dryRun", "Only say what would happen."),
			},
			Body:    file,
			Replies: Replies{200: api.Restoration{}},
		},
		Operation{
			Route:   "POST /admin/restore/finish",
			Summary: "Let all that is held after a restore or a recovery go on",
			Auth:    operator,
			Body:    api.FinishRestore{},
			Replies: Replies{200: api.Restoration{}},
		},
	)
	explain[api.Effect]("action", "What happens to it.", api.EffectReturns, api.EffectReverts, api.EffectDestroyed,
		api.EffectGone, api.EffectNoted)
}
