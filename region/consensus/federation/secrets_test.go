package federation

import (
	"fmt"
	"strings"
	"testing"

	"skerry.dev/skerry/proto/directorypb"
)

func add(tenant, name, id string, size int) *directorypb.Change {
	secret := &directorypb.Secret{
		Tenant:   tenant,
		Name:     name,
		Id:       id,
		Version:  1,
		Sealed:   make([]byte, size),
		Metadata: map[string]string{"a": "b"},
	}
	return &directorypb.Change{Kind: &directorypb.Change_AddSecret{AddSecret: secret}}
}

func TestChangesOfSecretsCanBeRepeated(t *testing.T) {
	s := newState()
	update := &directorypb.UpdateSecret{
		Secret:       &directorypb.Secret{Tenant: "t", Name: "kept", Id: "1", Sealed: []byte("new")},
		KeepMetadata: true,
	}
	remove := &directorypb.Change{
		Kind: &directorypb.Change_RemoveSecret{RemoveSecret: &directorypb.Secret{Tenant: "t", Name: "again", Id: "2"}},
	}
	for _, change := range []*directorypb.Change{
		add("t", "kept", "1", 1), {Kind: &directorypb.Change_UpdateSecret{UpdateSecret: update}}, add("t", "kept", "1", 1),
		add("t", "again", "2", 1), remove, add("t", "again", "3", 1), remove,
		{Kind: &directorypb.Change_KillKeyId{KillKeyId: "k"}},
	} {
		for range 2 {
			if err := apply(s, change); err != nil {
				t.Fatalf("%v: %v", change, err)
			}
		}
	}
	d, _ := s.get()
	kept := d.Secret("t", "kept")
	got := fmt.Sprint(kept.Version, string(kept.Sealed), kept.Metadata, d.Secret("t", "again").GetId(), d.KilledKeyIds)
	if got != "2newmap[a:b]3[k]" {
		t.Error(got)
	}
}

func TestATenantHasItsShareOfSecrets(t *testing.T) {
	s := newState()
	if err := apply(s, add("t", "first", "1", maxTenantSecretBytes/2)); err != nil {
		t.Fatal(err)
	}
	err := apply(s, add("t", "second", "2", maxTenantSecretBytes/2))
	if !strings.Contains(fmt.Sprint(err), "a tenant holds at most") {
		t.Error(err)
	}
	err = apply(s, add("other", "second", "3", maxTenantSecretBytes/2))
	if d, _ := s.get(); err != nil || len(d.Secrets) != 2 {
		t.Error(err, len(d.Secrets))
	}
}
