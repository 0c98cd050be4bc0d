// Package enginetest is for the tests of engines.
package enginetest

import (
	"os"
	"path/filepath"
	"testing"

	"skerry.dev/skerry/tools/test/need"
)

// Dir returns the folder with the engines' files. Under -short it skips the test.
func Dir(t testing.TB) string {
	t.Helper()
	root, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	for ; root != "/"; root = filepath.Dir(root) {
		if _, err := os.Stat(filepath.Join(root, "Makefile")); err == nil {
			break
		}
	}
	dir := filepath.Join(root, ".tools", "engines")
	need.Built(t, dir, "engines")
	return dir
}
