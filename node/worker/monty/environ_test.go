package monty

import (
	"strings"
	"testing"
)

func TestAChangeThroughAnotherNameForEnvironLasts(t *testing.T) {
	for _, code := range []string{
		"alias = os.environ\nalias['A'] = 'a'",
		"from os import environ\nenviron['A'] = 'a'",
		"from os import getcwd, environ as e; e.update(A='a')",
		"import os as o\no.environ['A'] = 'a'",
		"def put(env): env['A'] = 'a'\nput(os.environ)",
	} {
		s := withFiles(t)
		s.expect(code+"\nos.getenv('A'), os.environ['A']", "('a', 'a')")
		s = withFiles(t)
		s.run("def read(): return os.getenv('A')")
		s.run(code + "\nraise ValueError()")
		s.fork().expect("read()", "a")
	}

	s := withFiles(t)
	s.run("alias = os.environ")
	s.env = map[string]string{"MINE": "1"}
	s.expect("alias['A'] = alias['MINE']", "")
	s.env = nil
	s.expect("'MINE' in alias, alias.pop('A')", "(False, '1')")
	s.expect("alias['B'] = 1", "TypeError: str expected, not int")
	s.expect("os.getenv('A'), os.getenv('B')", "(None, None)")
}

func TestAModuleThatChangesEnvironIsRefused(t *testing.T) {
	for code, isRefused := range map[string]bool{
		"os.environ['A'] = 'a'":                      true,
		"e = os.environ; e.pop('A')":                 true,
		"from os import environ; environ['A'] = 'a'": true,
		"e = os.environ.copy(); e['A'] = 'a'":        false,
		"e = os.environ; a = e.get('A')":             false,
	} {
		o := withFiles(t).run(`Path('m.py').write_text("import os\n` + code + `")` + "\nimport m")
		if (o.err != nil) != isRefused || isRefused && !strings.Contains(o.String(), "line 2 changes os.environ") {
			t.Errorf("%s gave %q", code, o)
		}
	}
}
