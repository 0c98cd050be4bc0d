package node

import (
	"testing"
	"testing/synctest"
	"time"

	"skerry.dev/skerry/region/membership/lease"
)

func TestASnapshotWaitsForAnAdoptedCopysFirstLease(t *testing.T) {
	s := &sandbox{lease: new(lease.Lease)}
	defer time.AfterFunc(lease.RenewEvery, func() { s.lease.Extend(lease.Now().Add(time.Hour)) }).Stop()
	if err := s.awaitFirstLease(t.Context()); err != nil || !s.lease.Valid() {
		t.Errorf("it gave up: %v", err)
	}
	synctest.Test(t, func(t *testing.T) {
		if (&sandbox{lease: new(lease.Lease)}).awaitFirstLease(t.Context()) == nil {
			t.Error("one that never came was not missed")
		}
	})
}
