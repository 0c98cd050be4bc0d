package federation

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
)

// Tenants make webhooks themselves, so each has a share of the directory.
const (
	maxTenantWebhooks = 10
	maxWebhookBytes   = 4 << 20
)

func addWebhook(d *directorypb.Directory, w *directorypb.Webhook) error {
	if d.Webhooks[w.Id] != nil { // a repeat
		return nil
	}
	return putWebhook(d, w)
}

func updateWebhook(d *directorypb.Directory, update *directorypb.UpdateWebhook) error {
	given := update.Webhook
	old := d.Webhook(given.Tenant, given.Id)
	if old == nil {
		return refuse("the webhook has just been deleted")
	}
	w := proto.CloneOf(old)
	w.Name = cmp.Or(given.Name, old.Name)
	w.Url = cmp.Or(given.Url, old.Url)
	w.UpdatedUnixMs = max(given.UpdatedUnixMs, old.UpdatedUnixMs+1)
	if !update.KeepEnabled {
		w.Enabled = given.Enabled
	}
	if len(given.Types) > 0 {
		w.Types = given.Types
	}
	if len(given.Sealed) > 0 {
		w.Sealed = given.Sealed
	}
	return putWebhook(d, w)
}

func removeWebhook(d *directorypb.Directory, w *directorypb.Webhook) {
	if d.Webhook(w.Tenant, w.Id) != nil {
		delete(d.Webhooks, w.Id)
	}
}

func putWebhook(d *directorypb.Directory, w *directorypb.Webhook) error {
	d.Webhooks[w.Id] = w
	var own, size int
	for _, other := range d.Webhooks {
		size += proto.Size(other)
		if other.Tenant == w.Tenant {
			own++
		}
	}
	switch {
	case own > maxTenantWebhooks:
		return refuse("a tenant has at most %d webhooks; delete one", maxTenantWebhooks)
	case size > maxWebhookBytes:
		return refuse("a deployment holds at most %d MiB of webhooks; delete some", maxWebhookBytes>>20)
	}
	return nil
}

// takeWebhooks returns other webhooks in place of a directory's. Of one that has not changed it keeps
// the directory's own, whose secret is sealed for a key that we have, whatever has been rotated since.
func takeWebhooks(d *directorypb.Directory, others map[string]*directorypb.Webhook) map[string]*directorypb.Webhook {
	taken := clone(others)
	for id, w := range taken {
		if own := d.Webhooks[id]; own != nil && own.UpdatedUnixMs == w.UpdatedUnixMs {
			taken[id] = own
		}
	}
	return taken
}

func nameOfWebhook(w *directorypb.Webhook) string { return directorypb.OwnKey(w.Tenant, w.Id) }
