// Package directorypb is what the federation holds for all regions.
package directorypb

import (
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/ids"
)

// Format is the version of Directory and Change that this build writes.
const Format = 1

// MaxPoolSize bounds the warm sandboxes of one template on one node.
const MaxPoolSize = 1000

// OwnKey returns the map key under which the directory keeps a tenant's secret or template.
func OwnKey(tenant, name string) string { return tenant + "/" + name }

// Secret returns a tenant's secret of that name, or nil.
func (d *Directory) Secret(tenant, name string) *Secret {
	return d.GetSecrets()[OwnKey(tenant, name)]
}

// Webhook returns a tenant's webhook with that ID, or nil.
func (d *Directory) Webhook(tenant, id string) *Webhook {
	if w := d.GetWebhooks()[id]; w.GetTenant() == tenant {
		return w
	}
	return nil
}

// Allows reports whether a sandbox of the tenant's with that metadata, and its
// checkpoints, may be in a region.
func (t *Tenant) Allows(metadata map[string]string, region string) bool {
	own, limited := api.RegionsOf(metadata)
	sandboxAllows := !limited || slices.Contains(own, region)
	tenantAllows := len(t.GetRegions()) == 0 || slices.Contains(t.Regions, region)
	return sandboxAllows && tenantAllows
}

// Validate checks a change on its own, before it enters the log.
func (c *Change) Validate() error {
	switch kind := c.GetKind().(type) {
	case *Change_PutTenant:
		return ids.CheckName("tenant", kind.PutTenant.GetId())
	case *Change_PutKey:
		if utf8.RuneCountInString(kind.PutKey.GetName()) > 100 {
			return errors.New("a key's name may have at most 100 characters")
		}
		return ids.CheckName("tenant", kind.PutKey.GetTenant())
	case *Change_PutRegion:
		return ids.CheckRegion(kind.PutRegion.GetName())
	case *Change_ReserveRegion:
		errs := []error{ids.CheckRegion(kind.ReserveRegion.GetName())}
		for _, tenant := range kind.ReserveRegion.GetTenants() {
			errs = append(errs, ids.CheckName("tenant", tenant))
		}
		return errors.Join(errs...)
	case *Change_AddDrill:
		return kind.AddDrill.Validate()
	case *Change_AddScheduler:
		return ids.CheckName("scheduler", kind.AddScheduler.GetScheduler().GetName())
	case *Change_PutTemplate:
		return kind.PutTemplate.Validate()
	case *Change_RevokeKeyId:
		return ids.CheckName("key", kind.RevokeKeyId)
	case *Change_KillKeyId:
		return ids.CheckName("key", kind.KillKeyId)
	case *Change_AddSecret:
		return ids.CheckName("tenant", kind.AddSecret.GetTenant())
	case *Change_UpdateSecret:
		return ids.CheckName("tenant", kind.UpdateSecret.GetSecret().GetTenant())
	case *Change_RemoveSecret:
		return ids.CheckName("tenant", kind.RemoveSecret.GetTenant())
	case *Change_AddWebhook:
		return ids.CheckName("tenant", kind.AddWebhook.GetTenant())
	case *Change_UpdateWebhook:
		return ids.CheckName("tenant", kind.UpdateWebhook.GetWebhook().GetTenant())
	case *Change_RemoveWebhook:
		return ids.CheckName("tenant", kind.RemoveWebhook.GetTenant())
	case *Change_ForceTakeover:
		return ids.CheckRegion(kind.ForceTakeover.GetFrom())
	case *Change_Template:
		return kind.Template.validate()
	case *Change_Rotate:
		if kind.Rotate.GetGeneration().GetNumber() == 0 {
			return errors.New("a rotation needs a generation's number")
		}
		return nil
	case *Change_OfferKeys, *Change_DepositKeys, *Change_CatchUp:
		return nil
	case *Change_Seed, *Change_Barrier, *Change_Settle, *Change_Vacate, *Change_Remove,
		*Change_Invite, *Change_RevokeInvitation:
		return nil
	default:
		return errors.New("unknown kind of change")
	}
}

// Validate checks that a template can be run.
func (t *Template) Validate() error {
	if t.GetSpec().IsIsolate() {
		return errors.Join(ids.CheckName("template", t.Id), t.validateIsolate())
	}
	within := func(what string, value, low, high uint32) error {
		if value < low || value > high {
			return fmt.Errorf("a template's %s must be from %d to %d, not %d", what, low, high, value)
		}
		return nil
	}
	return errors.Join(
		ids.CheckName("template", t.GetId()),
		within("CPU count", t.GetSpec().GetCpus(), 1, 256),
		within("memory in MB", t.GetSpec().GetMemoryMb(), 128, 1<<20),
		within("disk in MB", t.GetSpec().GetDiskMb(), 16, 1<<24),
		within("pool size", t.GetPoolSize(), 0, MaxPoolSize),
	)
}
