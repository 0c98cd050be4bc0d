// Package need lets a test say what it needs besides Go.
//
// Such a test is skipped under -short, so that `make check` works anywhere. Otherwise it
// fails if something is missing, so that `make unit` cannot pass by running less.
package need

import (
	"os"
	"os/exec"
	"testing"
)

// Root marks a test that has to run as root.
func Root(t testing.TB) {
	t.Helper()
	skipIfShort(t, "root")
	if os.Geteuid() != 0 {
		t.Fatal("this test needs root; -short leaves it out")
	}
}

// Built marks a test that needs the file or folder at path, which `make target` builds.
func Built(t testing.TB, path, target string) {
	t.Helper()
	skipIfShort(t, "`make "+target+"`")
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("this test needs `make %s`; -short leaves it out: %v", target, err)
	}
}

// Program marks a test that runs a program which not every host has. It returns the first
// of the candidates that exists. Each is a path, or a name to look for on PATH.
func Program(t testing.TB, candidates ...string) string {
	t.Helper()
	name := candidates[len(candidates)-1]
	skipIfShort(t, name)
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	t.Fatalf("this test needs %s, which `make unit` installs; -short leaves it out", name)
	return ""
}

// Micromamba marks a test whose program only micromamba can fetch. Debian has no micromamba and
// the Makefile does not install it, so a host without it skips the test.
func Micromamba(t testing.TB) {
	t.Helper()
	skipIfShort(t, "a program from conda-forge")
	if _, err := exec.LookPath("micromamba"); err != nil {
		t.Skip("NOT run, since it needs a program from conda-forge: install micromamba")
	}
}

func skipIfShort(t testing.TB, what string) {
	t.Helper()
	if testing.Short() {
		t.Skipf("NOT run under -short, since it needs %s", what)
	}
}
