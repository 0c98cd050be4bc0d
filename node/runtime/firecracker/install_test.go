package firecracker

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"skerry.dev/skerry/tools/test/need"
)

func TestAMissingDriverIsNamed(t *testing.T) {
	const built = "../../../lib/skerry/kernel/modules.cpio"
	need.Built(t, built, "build")
	if err := CheckModules(built); err != nil {
		t.Fatal(err)
	}
	archive, err := os.ReadFile(built)
	if err != nil {
		t.Fatal(err)
	}
	for _, driver := range []string{"dm-mod", "br_netfilter"} {
		path := filepath.Join(t.TempDir(), "modules.cpio")
		without := bytes.ReplaceAll(archive, []byte(driver+".ko"), []byte("other.ko"))
		if err := os.WriteFile(path, without, 0o600); err != nil {
			t.Fatal(err)
		}
		if err := CheckModules(path); !strings.Contains(fmt.Sprint(err), "lacks the driver "+driver) {
			t.Errorf("without %s: %v", driver, err)
		}
	}
}
