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
	s.run("import asyncio, os, sys\nd = {1: 2}")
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
		"next(x for x in d)",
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

// The differences that give no error of their own.
func TestTheSubsetDiffers(t *testing.T) {
	s := newSandbox(t)
	s.expect("type(x for x in 'a')", "<class 'list'>")
	s.expect("import asyncio\nasync def f(): print('ran')\ntask = asyncio.create_task(f())", "")
	s.expect("import os\nalias = os.environ\nalias['A'] = 'a'\nos.getenv('A')", "")
}
