// Package enginetest is for the tests of engines.
package enginetest

import (
	"os"
	"path/filepath"
	"testing"
)

// Dir returns the folder with the engines' files. Under -short it skips the test.
func Dir(t testing.TB) string {
	t.Helper()
	if testing.Short() {
		t.Skip("NOT run under -short, since it needs `make engines`")
	}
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
	if _, err := os.Stat(dir); err != nil {
		t.Fatalf("this test needs `make engines`; -short leaves it out: %v", err)
	}
	return dir
}
