package trust

import (
	"encoding/pem"
	"os"
	"path/filepath"
	"testing"
)

func TestInstallAddsOnlyWhatIsMissing(t *testing.T) {
	certificate := func(text string) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: []byte(text)}))
	}
	root := t.TempDir()
	for _, roots := range []string{certificate("old"), certificate("old") + certificate("new"), certificate("new")} {
		if err := Install(root, []byte(roots)); err != nil {
			t.Fatal(err)
		}
	}
	for _, name := range []string{addedFile, bundleFile} {
		text, _ := os.ReadFile(filepath.Join(root, name))
		var found string
		for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
			found += string(block.Bytes)
		}
		if found != "oldnew" {
			t.Errorf("%s has %q", name, found)
		}
	}
}
