package network

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/tools/test/need"
)

// Whether that takes relays is up to the kernel.
func TestInAUserNamespace(t *testing.T) {
	need.Root(t)
	cmd := exec.Command("/proc/self/exe", "-test.v", "-test.run=OneAddress|CannotPass|Relays|TestCheck")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{Size: 1}},
	}
	output, err := cmd.CombinedOutput()
	if err != nil || strings.Count(string(output), "--- PASS") != 4 {
		t.Errorf("%v\n%s", err, output)
	}
}

func TestRelaysOutlastTheirAgentUntilTheyAreSwept(t *testing.T) {
	need.Root(t)
	check := checker(t)
	pin := filepath.Join(t.TempDir(), "hub")
	useRelays := func(hub *Hub) { hub.hasRelays, hub.relayPins = true, pin+relaysSuffix }
	earlier, err := OpenHub(pin)
	check(err)
	useRelays(earlier)
	var slots []*Slot
	for range 3 {
		slot, err := earlier.NewSlot()
		check(err)
		defer slot.ns.Close() // until then, the test stands for its machine
		check(slot.relay.Close())
		slots = append(slots, slot)
	}
	check(earlier.Close())

	hub, datagrams := interceptingHubAt(t, pin)
	useRelays(hub)
	adopted := hub.AdoptSlot(slots[1].index)
	check(hub.Sweep())
	wantPins := func(n int) {
		t.Helper()
		if pins, _ := os.ReadDir(hub.relayPins); len(pins) != n {
			t.Errorf("the pins are %v, and should be %d", pins, n)
		}
	}
	wantPins(1)
	wantWorks(t, adopted, datagrams, slots[1].ns, guestpb.Address.Addr())
	fresh := newSlot(t, hub) // in the place of one that was swept
	wantWorks(t, fresh, datagrams, fresh.ns, guestpb.Address.Addr())
	adopted.Remove()
	wantPins(1)
}
