package monty

import (
	"strings"
	"testing"
)

// These lists are what docs/isolates.md says of the subset. A new version of Monty changes both.

const modules = `annotationlib asyncio base64 binascii bisect collections colorsys copy csv dataclasses datetime decimal
	fnmatch functools hashlib itertools json keyword math os os.path pathlib random re stat statistics sys time tomllib
	typing unicodedata`

func TestTheSubsetHas(t *testing.T) {
	s := newSandbox(t)
	for module := range strings.FieldsSeq(modules) {
		s.expect("import "+module, "")
	}
	for _, c := range [][2]string{
		{"sys.version_info[:2]", "(3, 14)"},
		{"f'{3.14159:.2f} {2**100} {(n := 5)}'", "3.14 1267650600228229401496703205376 5"},
		{"a, *rest = {k: v for k, v in zip('ab', (1, 2))}\nrest", "['b']"},
		{"match {'a': [1, 2]}:\n    case {'a': [x, *_]}: print(x)", "1\n"},
		{"def twice(f): return lambda *a, **k: f(f(*a, **k))\n@twice\ndef inc(x: int) -> int: return x + 1\ninc(1)", "3"},
		{"class A:\n    def f(self): return 'a'\nclass B(A):\n    def f(self): return A.f(self) + 'b'\nB().f()", "ab"},
		{"@dataclasses.dataclass\nclass P:\n    x: int\nP(1)", "P(x=1)"},
		{"class C:\n    def __enter__(self): return 1\n    def __exit__(self, *e): print('out')\nwith C() as c: print(c)",
			"1\nout\n"},
		{"eval('1 + 1')", "2"},
		{"collections.Counter('aab').most_common(1)", "[('a', 2)]"},
		{"re.sub(r'(?<=a)\\d+', '-', 'a12 b3')", "a- b3"},
		{"json.dumps(json.loads('{\"a\": 1}'), indent=1)", `{\n "a": 1\n}`},
		{"async def one(): return 1\nawait asyncio.create_task(one())", "1"},
	} {
		s.expect(c[0], c[1])
	}
}

func TestWhatTheSubsetLacksNamesTheTemplate(t *testing.T) {
	s := newSandbox(t)
	s.run("import asyncio, datetime, json, os, pathlib, re, sys\nd = {1: 2}")
	for module := range strings.FieldsSeq(`pandas numpy requests subprocess socket threading urllib.request sqlite3 abc
		contextlib enum heapq io logging operator pprint secrets shutil string struct tempfile textwrap traceback uuid
		zlib collections.abc`) {
		s.expectPart("import "+module, "ModuleNotFoundError", "code-interpreter-v1")
	}
	for _, code := range []string{
		"def g(): yield 1",
		"del d[1]",
		"class E(Exception): pass",
		"class D(dict): pass",
		"class A:\n    @property\n    def x(self): return 1",
		"class A:\n    @staticmethod\n    def x(): return 1",
		"async def f():\n    async with d: pass",
		"async def f():\n    async for x in d: pass",
		"try: pass\nexcept* ValueError: pass",
		"type X = int",
		"t'a'",
		"raise ValueError(1, 2)",
		"ValueError('a').code = 1",
		"ConnectionError",
		"class A:\n    def f(self): super().f()\nA().f()",
		"await asyncio.gather(return_exceptions=True)",
		"class A:\n    def __getitem__(self, name): return os.getenv(name)\nA()['HOME']",
		"class A:\n    def __bool__(self): return False",
		"class A:\n    def __lt__(self, other): return False",
		"g = (x for x in d)\nnext(g)",
		"get = d.get",
		"lower = str.lower",
		"'a'.translate({})",
		"(5).to_bytes(1)",
		"d.__dict__",
		"datetime.datetime.utcnow()",
		"datetime.date.today().isocalendar()",
		"pathlib.Path.home()",
		"pathlib.Path('a').read_text(encoding='latin-1')",
		"open('a', encoding='utf-8-sig')",
		"b'a'.decode('cp1252')",
		"re.sub('a', lambda m: 'b', 'a')",
		"json.loads('{}', object_hook=dict)",
		"object()",
		"sorted('a', key=os.getenv)",
		"print(1, file=d)",
		"open('a', 'x')",
		"open('a', 'r+')",
		"from typing import NamedTuple",
		"from dataclasses import asdict",
		"from . import a",
		"input()",
		"dir()",
		"globals()",
		"callable(d)",
		"bytearray(1)",
		"os.system('ls')",
		"from os import fork",
		"sys.stdout.write('a')",
		"sys.exit(0)",
		"asyncio.Semaphore(2)",
		"asyncio.wait_for",
		"!pip install pandas",
		"%time 1",
	} {
		s.expectPart(code, "code-interpreter-v1")
	}
	s.expect("try: import pandas\nexcept ImportError: print('none')", "none\n")
}

func TestMistakesDoNotBlameTheSubset(t *testing.T) {
	s := newSandbox(t)
	for _, code := range []string{"[].get(1)", "{}.append(1)", "None.strip()", "class A: pass\nA().b", "next(1)"} {
		if value := s.run(code).err.GetValue(); value == "" || strings.Contains(value, "code-interpreter-v1") {
			t.Errorf("%q gives %q", code, value)
		}
	}
}

// What is wanted here is what CPython gives.
func TestCommonIdioms(t *testing.T) {
	s := withFiles(t)
	s.run("import datetime, itertools\nd = {'a': 1, 'b': 3}\nclass A:\n    index = 1\n    def get(self, x): return -x")
	for _, c := range [][2]string{
		{"max(d, key=d.get), sorted(['b', 'A', 'a'], key=str.lower, reverse=True)", "('b', ['b', 'A', 'a'])"},
		{"words = ['b', 'a']\nwords.sort(key='ab'.index)\nwords, list(map('-'.join, [words]))", "(['a', 'b'], ['a-b'])"},
		{"list(map(str.strip, [' a '])), list(filter(str.isdigit, '1a')), list(map('{}{}'.format, 'a', 'b'))",
			"(['a'], ['1'], ['ab'])"},
		{"a = A()\nmin(1, 2, key=a.get), dict(key=a.index), sorted([dict(key=a.index)])", "(2, {'key': 1}, [{'key': 1}])"},
		{"[k for k, _ in itertools.groupby('aAb', key=str.upper)]", "['A', 'B']"},
		{"next((k for k, v in d.items() if v > 1), None), next(k for k, _ in d.items()), next((k for k in ''), 0)",
			"('b', 'a', 0)"},
		{"items = iter('ab')\nnext(items), next(items), next(iter([x for x in 'c']))", "('a', 'b', 'c')"},
		{"[hasattr(d, n) for n in ('items', 'clear', 'update', '__iter__', '__len__', '__getitem__')], d",
			"([True, True, True, True, True, True], {'a': 1, 'b': 3})"},
		{"[hasattr(v, n) for v in (1, None, a) for n in ('items', '__iter__', '__len__', 'a b', 'if')].count(True)", "0"},
		{"hasattr(a, 'get'), hasattr(datetime.date.today(), 'isoformat'), hasattr('', 'format')", "(True, True, True)"},
		{"Path('a').write_text('é', encoding='utf-8')\nPath('a').read_text(encoding='UTF8',)", "é"},
		{"list(filter(lambda v: hasattr(v, 'keys'), [1, {}])), f'{max(d, key=d.get):>2}'", "([{}], ' b')"},
	} {
		s.expect(c[0], c[1])
	}
	const line = "max([1], key=str.lower), Path('a').read_text(encoding='utf-8'), next(x for x in d)"
	if traceback := s.run(line).err.GetTraceback(); !strings.Contains(traceback, line) {
		t.Errorf("the traceback is %q", traceback)
	}
}

// The differences that give no error of their own.
func TestTheSubsetDiffers(t *testing.T) {
	s := newSandbox(t)
	s.expect("type(x for x in 'a')", "<class 'list'>")
	s.expect("import asyncio\nasync def f(): print('ran')\ntask = asyncio.create_task(f())", "")
}
