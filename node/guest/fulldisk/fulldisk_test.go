package fulldisk

import (
	"strings"
	"syscall"
	"testing"
)

func TestTheCauseIsWhatHasRunOut(t *testing.T) {
	for _, c := range []struct {
		name                        string
		freeMB, availableMB, inodes uint64
		want                        string
	}{
		{"room", 500, 100, 5, ""},
		{"own limit", 0, 0, 5, Own},
		{"ext4's own reserve", 16, 0, 5, Own},
		{"the host", 500, 0, 5, "the node's disk is full"},
		{"inodes", 500, 500, 0, Own + ": it has 100 files"},
	} {
		got := causeOf(&syscall.Statfs_t{
			Bsize: 1 << 20, Blocks: 1000, Bfree: c.freeMB, Bavail: c.availableMB, Files: 100, Ffree: c.inodes,
		})
		if !strings.HasPrefix(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s: got %q", c.name, got)
		}
	}
}
