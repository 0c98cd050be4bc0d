package sandboxes_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"skerry.dev/skerry/node/sandboxes"
	"skerry.dev/skerry/node/sandboxes/sandboxestest"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/lease"
)

func runDurable(t *testing.T, n *sandboxestest.Node) (*sandboxes.Copy, *sandboxestest.Instance) {
	t.Helper()
	place := placeOf("a", 1)
	place.Durable = true
	wantOutcome(t, n.Run(place, 1), done)
	synctest.Wait()
	return n.Find(idOf("a", 1)), n.Instances()[0]
}

func grant(n *sandboxestest.Node, epoch uint64, d time.Duration) {
	n.ExtendLeases([]*nodepb.Copy{{SandboxId: "a", Epoch: epoch}}, n.Now().Add(d))
	synctest.Wait()
}

func wantFenced(t *testing.T, n *sandboxestest.Node, in *sandboxestest.Instance, isFenced bool) {
	t.Helper()
	synctest.Wait()
	want(t, "frozen", in.Frozen.Load(), isFenced)
	want(t, "packets dropped", n.DropsPackets(in), isFenced)
}

func TestACopyIsFrozenWhenItsLeaseLapsesAndThawedByTheNext(t *testing.T) {
	withNode(t, func(t *testing.T, n *sandboxestest.Node) {
		_, in := runDurable(t, n)
		for range 2 {
			grant(n, 1, lease.Term)
			grant(n, 1, time.Second) // a late grant shortens nothing
			time.Sleep(lease.Term - time.Millisecond)
			wantFenced(t, n, in, false)
			time.Sleep(time.Millisecond)
			wantFenced(t, n, in, true)
			time.Sleep(time.Minute)
		}
	})
}

func TestANewCopyHasATermToGetItsFirstLease(t *testing.T) {
	withNode(t, func(t *testing.T, n *sandboxestest.Node) {
		_, in := runDurable(t, n)
		want(t, "frozen", in.Frozen.Load(), false)
		want(t, "packets dropped", n.DropsPackets(in), true)
		grant(n, 2, time.Hour) // another copy's
		time.Sleep(lease.Term)
		wantFenced(t, n, in, true)
	})
}

func TestAnOrdinaryCopyNeedsNoLease(t *testing.T) {
	withNode(t, func(t *testing.T, n *sandboxestest.Node) {
		wantOutcome(t, n.Run(placeOf("a", 1), 1), done)
		grant(n, 1, time.Second)
		time.Sleep(time.Minute)
		wantFenced(t, n, n.Instances()[0], false)
	})
}

func TestACopyThatEndsUnleasedNeverRunsAgain(t *testing.T) {
	withNode(t, func(t *testing.T, n *sandboxestest.Node) {
		_, in := runDurable(t, n)
		time.Sleep(time.Minute)
		wantOutcome(t, n.Stop(stopOf("a", 1), 1), done)
		synctest.Wait()
		want(t, "frozen", in.Frozen.Load(), true)
		want(t, "its address is still fenced", n.DropsPackets(in), false)
	})
}

func TestAHostsShutdownThawsACopyOnlyToSaveIt(t *testing.T) {
	withNode(t, func(t *testing.T, n *sandboxestest.Node) {
		c, in := runDurable(t, n)
		time.Sleep(time.Minute)
		n.ShutDownHost()
		synctest.Wait()
		want(t, "frozen", in.Frozen.Load(), false)
		want(t, "packets dropped", n.DropsPackets(in), true)
		want(t, "the shutdown's save", c.AwaitLeaseToSave(t.Context(), nodepb.ShutdownID("a", 1)), nil)
		want(t, "another is refused", errors.Is(c.AwaitLeaseToSave(t.Context(), "other"), lease.ErrLapsed), true)
	})
}

func TestASnapshotWaitsLongerForTheFirstLeaseThanForALaterOne(t *testing.T) {
	withNode(t, func(t *testing.T, n *sandboxestest.Node) {
		c, _ := runDurable(t, n)
		saveBeforeRenewal := func() error {
			defer time.AfterFunc(lease.RenewEvery, func() { c.Lease().Extend(n.Now().Add(lease.Term)) }).Stop()
			return c.AwaitLeaseToSave(t.Context(), "snapshot")
		}
		want(t, "the first", saveBeforeRenewal(), nil)
		time.Sleep(time.Minute)
		want(t, "a later one is refused", errors.Is(saveBeforeRenewal(), lease.ErrLapsed), true)
	})
}
