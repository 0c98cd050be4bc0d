package instance

import (
	"context"
	"os"
	"os/exec"
	"testing"

	"skerry.dev/skerry/node/host/cgroup"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/stored/storedtest"
	"skerry.dev/skerry/tools/test/need"
)

func TestASnapshotHasRoomUntilItIsOnTheDisk(t *testing.T) {
	need.Root(t)
	const limitMB, sizeMB = 32, 96
	parent, err := cgroup.Find("skerry-test-" + ids.Random())
	storedtest.Check(t, err)
	t.Cleanup(func() { storedtest.Check(t, parent.Destroy(context.Background())) })
	storedtest.Check(t, parent.CreateParent())
	m := &memoryAccount{group: parent.Child("machine"), limitMB: limitMB, ownMemory: true}
	defer m.reading.close()
	storedtest.Check(t, m.group.Create(cgroup.Limits{CPUs: 1, MemoryBytes: limitMB << 20, Tasks: 10}))
	file, err := os.CreateTemp("/var/tmp", "skerry-test-") // /tmp may be memory
	storedtest.Check(t, err)
	defer os.Remove(file.Name())
	defer file.Close()

	done, err := m.makeRoomToSave(t.Context(), nil, sizeMB)
	storedtest.Check(t, err)
	save := exec.CommandContext(t.Context(), "head", "--bytes=96M", "/dev/zero")
	save.Stdout = file
	storedtest.Check(t, m.group.Start(save, nil))
	storedtest.Check(t, save.Wait())
	if limit, _ := m.group.MemoryLimit(); m.group.OwnLimitReached() || limit>>20*15/100 < sizeMB {
		t.Errorf("a limit of %d MB slows a snapshot of %d", limit>>20, sizeMB)
	}

	done()
	used, err := m.group.Memory() // something else on the host may have written it out by now
	storedtest.Check(t, err)
	if limit, _ := m.group.MemoryLimit(); used.Unwritten > littleUnwrittenMB<<20 && limit < 7*used.Unwritten {
		t.Errorf("the limit is %d MB while %d are unwritten", limit>>20, used.Unwritten>>20)
	}
	storedtest.Check(t, file.Sync())
	m.tighten(0)
	if limit, _ := m.group.MemoryLimit(); limit != limitMB<<20 || m.group.OOMKilled() {
		t.Errorf("afterwards the limit is %d MB", limit>>20)
	}
}
