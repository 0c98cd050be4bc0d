package source

import (
	"strings"
	"testing"
)

// In these, § is where the last expression starts.
func TestLastExpression(t *testing.T) {
	for _, marked := range []string{
		"§x", "a = 1\n§a == 1", "a = 1; §a", "§f(a=1)\n\n# end", "§(\n  a\n)", "§a[1:2]", "§lambda a=1: a", "§await f()",
		"§a \\\n  + b", "§'''\nb = 1\n'''", `§f"{"=".join(a)}#{b:{c}>3}{{"`, `§f'\N{DIGIT ONE}\{a}'`, `§r'\'' + "#"`,
		"if a:\n  b\n§c", "import a; §a", "§a <= b != c", "§é", "§rb'{'",

		"", "a = 1", "a += 1", "a <<= 1", "a: int", "a;", "a; b = 1", "f = lambda: a", "if a: b", "if a: b; c", "import a",
		"for a in b:\n  c", "def f():\n  a\n# end", "raise a", "a = '''\nb'''", "@a", "type A = int",
		"(a", "a)", "'a", "a \\", "a \\\n", `f"{a"`, strings.Repeat("(", 300) + strings.Repeat(")", 300),
	} {
		want := marked
		if strings.Contains(marked, "§") {
			want = strings.Replace(marked, "§", beforeValue, 1) + afterValue
		}
		cell, err := Prepare(strings.Replace(marked, "§", "", 1), Environ{})
		if err != nil || cell.Code != want {
			t.Errorf("%q became %q, %v", marked, cell.Code, err)
		}
	}
}

func TestScopes(t *testing.T) {
	for _, code := range []string{
		"plain()\nasync def f():\n  await awaited()\nplain()",
		"awaited()\nawait x\ndef f():\n  plain()\n\n  plain()\nawaited()",
		"async def f(a=1):\n  def g(): plain()\n  [awaited() for _ in a]\n  x = (lambda a, b: plain(1, 2), awaited())",
		"class A:\n  async def f(self): awaited()\n  def g(self): plain()\n'await'; plain()  # await",
	} {
		cell, _ := Prepare(code, Environ{})
		for at := range cell.Code {
			rest := cell.Code[at:]
			isAsync := cell.Scopes.IsAsync(int32(at))
			if strings.HasPrefix(rest, "plain") && isAsync || strings.HasPrefix(rest, "awaited") && !isAsync {
				t.Errorf("in %q, the call at %d has isAsync = %v", code, at, isAsync)
			}
		}
	}
}

func TestEditsLeaveOtherCodeAlone(t *testing.T) {
	for _, code := range []string{
		"x = os.environ['A']", "x = os.environ['A'] == 'a'", "x = my.os.environ.pop('A')", "x = 'os.environ.pop()'",
		"x = e.name", "try: pass\nexcept A as e: x = f.e.name, e.args", "x = isinstance(a, B)",
	} {
		if cell, _ := Prepare(code, Environ{}); cell.Code != code || cell.NeedsHelpers {
			t.Errorf("%q became %q", code, cell.Code)
		}
	}
}

func FuzzEditsCanBeUndone(f *testing.F) {
	f.Add("try: a()\nexcept ToolError as e: os.environ['A'] = f'{e.name}'\nisinstance(e, ToolError)")
	f.Add("async def f(): await (lambda: os.environ.pop('A'))()\nf'{a:{b}}' \\")
	f.Add("os.environ[")
	f.Add("max(d, key=d.get), map(str.strip, next(x for x in p.read_text(encoding=hasattr(a, b)))), map(), next()")
	f.Add("sorted(key=), a.read_text(encoding=), map(os.environ.pop), next(())")
	f.Fuzz(func(t *testing.T, code string) {
		cell, err := Prepare(code, Environ{})
		if err != nil || strings.Contains(code, Helpers) {
			return
		}
		undone, want := Original(strings.TrimSuffix(cell.Code, afterValue)), dedent(normalize(code))
		if strings.Join(strings.Fields(undone), "") != strings.Join(strings.Fields(want), "") {
			t.Errorf("%q became %q, and then %q", code, cell.Code, undone)
		}
	})
}
