package state

import (
	"errors"
	"testing"
)

func TestOnlyALiveVolumeHoldsItsName(t *testing.T) {
	store := New()
	put := func(id, tenant string, live bool) error {
		return store.putVolume(&Volume{Id: id, Tenant: tenant, Name: "data", Live: live})
	}
	if err := errors.Join(put("old", "t", true), put("theirs", "u", true), put("old", "t", false),
		put("new", "t", true)); err != nil {
		t.Fatal(err)
	}
	saved := save(t, store)
	store = New()
	if err := restore(store, saved); err != nil {
		t.Fatal(err)
	}
	if store.Volume("old") != nil || len(store.Volumes(func(*Volume) bool { return true })) != 3 {
		t.Fatal("a deleted volume has to be hidden, and kept until it is erased")
	}
	store.dropVolume("old")
	if err := put("twin", "t", true); !errors.Is(err, ErrNameTaken) {
		t.Fatal(err)
	}
}
