package interp

import (
	"os"
	"slices"
	"strings"
	"testing"

	"skerry.dev/skerry/node/cellapi"
)

func TestEachLanguageHasItsContexts(t *testing.T) {
	f := newFixtureFor(t, "js")
	f.write("sub/file", "")
	f.expect("const x = 1", "")
	f.language = "javascript"
	f.expect("x", "1")
	other := f.createContext(object{"language": "js", "cwd": "sub"})
	shell := f.createContext(object{"language": "bash", "cwd": "sub"})
	if got := f.startIn(other, "typeof x + process.cwd()").finish(); got.value != "undefined"+other.Cwd {
		t.Errorf("got %+v", got)
	}
	if got := f.startIn(shell, "ls").finish(); got.stdout != "file\n" {
		t.Errorf("got %+v", got)
	}
	want := []cellapi.Context{
		{ID: "default-python", Language: "python", Cwd: f.home},
		{ID: "default-javascript", Language: "javascript", Cwd: f.home},
		{ID: other.ID, Language: "javascript", Cwd: f.home + "/sub"},
		{ID: shell.ID, Language: "bash", Cwd: f.home + "/sub"},
	}
	if got := f.listContexts(); !slices.Equal(got, want) || f.defaultKernel() != nil {
		t.Errorf("contexts: %+v", got)
	}

	for _, route := range [][2]string{{"POST", "/restart"}, {"DELETE", ""}} {
		f.call(route[0], "/contexts/default-javascript"+route[1], "", 200)
		f.expect("globalThis.x = typeof x", "undefined")
	}
}

func TestKernelSpecs(t *testing.T) {
	f := newFixtureFor(t, "cobol")
	refused := func(body object, mention string) {
		t.Helper()
		body["code"] = ""
		if got := f.call("POST", "/execute", body, 400); !strings.Contains(string(got), mention) {
			t.Errorf("%v: %s, want a mention of %q", body, got, mention)
		}
	}
	refused(object{"language": "cobol"}, "python, javascript, typescript, bash")

	for name, spec := range map[string]string{
		"Cob1": `{"language": "COBOL", "argv": ["sh", "-c", "echo $GREETING; grep -c hmac $0; exit 3", "{connection_file}"],
			"env": {"GREETING": "hi ${USER}"}}`,
		"cob2":   `{"language": "cobol", "argv": ["no-such-cobol"]}`,
		"py":     `{"language": "python", "argv": ["false"]}`,
		"venv":   `{"language": "python", "argv": ["false"]}`,
		"broken": `{"argv": []}`,
	} {
		f.write(".local/share/jupyter/kernels/"+name+"/kernel.json", spec)
	}
	refused(object{"language": "fortran"}, "bash, cobol, cob2, venv")
	refused(object{"language": "broken"}, "kernel.json has no argv")
	refused(object{"language": "cob1", "env_vars": object{"A": "1"}}, "cannot take variables")
	f.expectError("", "InterpreterUnavailable", "status 3:\nhi tester\n1")
	f.language = "cob2"
	f.expectError("", "InterpreterUnavailable", "no-such-cobol was not found; install it")
}

func TestMissingPartsAreNamed(t *testing.T) {
	f := newFixtureFor(t, "python", func(c *Config) {
		// Without site, Python finds no packages.
		wrapper := c.User.Home + "/python"
		if err := os.WriteFile(wrapper, []byte("#!/bin/sh\nexec '"+c.Python+"' -S \"$@\""), 0o755); err != nil {
			t.Fatal(err)
		}
		c.Python = wrapper
	})
	f.expectError("1", "InterpreterUnavailable", "-m pip install --upgrade ipython")
}
