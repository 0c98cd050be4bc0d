package federation

import (
	"bytes"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
)

// Tenants make secrets themselves, so each has a share of the directory.
const (
	maxTenantSecrets     = 256
	maxTenantSecretBytes = 256 << 10
	maxSecretBytes       = 8 << 20
)

func keyOf(s *directorypb.Secret) string { return directorypb.OwnKey(s.Tenant, s.Name) }

func addSecret(d *directorypb.Directory, s *directorypb.Secret) error {
	switch old := d.Secrets[keyOf(s)]; {
	case old == nil:
		return putSecret(d, s)
	case old.Id == s.Id: // a repeat
		return nil
	default:
		return refuse("a secret named %q exists already; update it, or choose another name", s.Name)
	}
}

func updateSecret(d *directorypb.Directory, update *directorypb.UpdateSecret) error {
	s := update.Secret
	old := d.Secrets[keyOf(s)]
	if old == nil || old.Id != s.Id {
		return refuse("the secret has just been deleted")
	}
	if bytes.Equal(old.Sealed, s.Sealed) { // a repeat, since no two sealings are alike
		return nil
	}
	s.Version = old.Version + 1
	s.CreatedUnixMs = old.CreatedUnixMs
	if update.KeepMetadata {
		s.Metadata = old.Metadata
	}
	return putSecret(d, s)
}

func removeSecret(d *directorypb.Directory, s *directorypb.Secret) {
	if d.Secrets[keyOf(s)].GetId() == s.Id {
		delete(d.Secrets, keyOf(s))
	}
}

func putSecret(d *directorypb.Directory, s *directorypb.Secret) error {
	d.Secrets[keyOf(s)] = s
	var count, own, all int
	for _, other := range d.Secrets {
		size := proto.Size(other)
		all += size
		if other.Tenant == s.Tenant {
			count++
			own += size
		}
	}
	switch {
	case count > maxTenantSecrets || own > maxTenantSecretBytes:
		return refuse("a tenant holds at most %d secrets and %d KiB of them; delete some",
			maxTenantSecrets, maxTenantSecretBytes>>10)
	case all > maxSecretBytes:
		return refuse("a deployment holds at most %d MiB of secrets; delete some", maxSecretBytes>>20)
	}
	return nil
}
