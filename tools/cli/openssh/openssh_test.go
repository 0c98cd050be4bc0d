package openssh

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"skerry.dev/skerry/tools/test/need"
)

func TestParse(t *testing.T) {
	for line, want := range map[string]string{
		"box":                                    "{[] []  box []}",
		"root@box ls -l --all":                   "{[] [] root box [ls -l --all]}",
		"-l root box rsync --server -e.iLs . to": "{[-l root] []  box [rsync --server -e.iLs . to]}",
		"-tL 1:a:2 -oA=L box -v top":             "{[-tL 1:a:2 -oA=L -v] []  box [top]}",
		"--endpoint prod box -- -x":              "{[] [--endpoint prod]  box [-x]}",
		"--endpoint=prod -- box -x":              "{[] [--endpoint=prod]  box [-x]}",
		"-t":                                     ErrNoHost.Error(),
		"root@ ls":                               ErrNoHost.Error(),
		"box -L":                                 "-L needs a value",
	} {
		in, err := Parse(strings.Fields(line), func(name string) bool { return name == "endpoint" })
		got := fmt.Sprint(in)
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s gave %s, want %s", line, got, want)
		}
	}
}

func TestTheProxyMayHaveAnyPath(t *testing.T) {
	need.Program(t, "ssh")
	program := filepath.Join(t.TempDir(), `it's 100%h "$a" #1`)
	if err := os.WriteFile(program, []byte("#!/bin/sh\necho \"proxy for $*\" >&2\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	proxy := Proxy{program, "a b"}
	text, err := proxy.Config([]string{"My-Box"})
	if err != nil {
		t.Fatal(err)
	}
	config := filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, args := range [][]string{proxy.Args(Invocation{}, "My-Box"), {"-F", config, "My-Box"}} {
		said, _ := exec.Command("ssh", args...).CombinedOutput() // the proxy is no server
		if !strings.Contains(string(said), "proxy for a b My-Box\n") {
			t.Errorf("ssh %q said %s", args, said)
		}
	}
}

func TestANameCannotAddToTheConfig(t *testing.T) {
	for _, name := range []string{"", "*", "a b", "a\nProxyCommand x", "-a"} {
		if config, err := (Proxy{"skerry"}).Config([]string{name}); err == nil {
			t.Errorf("%q gave %s", name, config)
		}
	}
}
