package monty

import (
	"testing"

	nodefiles "skerry.dev/skerry/node/isolate/files"
	nodestate "skerry.dev/skerry/node/isolate/state"
)

// withFiles has the node's own file system.
func withFiles(t *testing.T) *sandbox {
	s := newSandbox(t)
	kept := nodestate.New(t.TempDir())
	t.Cleanup(func() { kept.Close() })
	s.files = nodefiles.New(kept, 48<<20).Serve
	s.run("import json, os\nfrom pathlib import Path")
	return s
}

func TestFiles(t *testing.T) {
	s := withFiles(t)
	for _, c := range [][2]string{
		{"with open('a.txt', 'w') as f:\n    print(f.write('é\\n'))\n    f.write('b\\n')", "2\n"},
		{"with open('/home/user/a.txt', 'a') as f: f.write('c')\n[line for line in open('a.txt')]", `['é\n', 'b\n', 'c']`},
		{"with open('b', 'wb') as f:\n    f.write(b'\\xff')\n    f.write(b'\\x00')\nPath('b').read_bytes()", `b'\xff\x00'`},
		{"json.dump({'a': 1}, open('c', 'w'))\njson.load(open('c'))", "{'a': 1}"},
		{"open('c', 'w').close()\nPath('c').read_text(), os.path.getsize('a.txt')", "('', 6)"},
		{"os.makedirs('d/e')\nos.makedirs('d/e', exist_ok=True)\nos.rename('c', 'd/e/c.txt')\nos.listdir()",
			"['a.txt', 'b', 'd']"},
		{"sorted(str(p) for p in Path('.').rglob('*.txt'))", "['a.txt', 'd/e/c.txt']"},
		{"list(os.walk('d')), list(os.walk('none'))", "([('d', ['e'], []), ('d/e', [], ['c.txt'])], [])"},
		{"list(Path('none').glob('*')), list(Path('d').iterdir())", "([], [PosixPath('d/e')])"},
		{"[(p.exists(), p.is_file(), p.is_dir()) for p in map(Path, 'bdx')]",
			"[(True, True, False), (True, False, True), (False, False, False)]"},
		{"os.chdir('d')", ""},
		{"os.getcwd(), str(Path('../b').resolve())", "('/home/user/d', '/home/user/b')"},
		{"os.remove('e/c.txt')\nos.rmdir('e')\nos.chdir('..')\nos.listdir('d')", "[]"},

		{"open('none')", "FileNotFoundError: [Errno 2] No such file or directory: '/home/user/none'"},
		{"open('none/a', 'w')", "FileNotFoundError: [Errno 2] No such file or directory: '/home/user/none/a'"},
		{"open('d')", "IsADirectoryError: [Errno 21] Is a directory: '/home/user/d'"},
		{"os.remove('d')", "IsADirectoryError: [Errno 21] Is a directory: '/home/user/d'"},
		{"os.rmdir('b')", "NotADirectoryError: [Errno 20] Not a directory: '/home/user/b'"},
		{"os.rmdir('/home')", "OSError: [Errno 39] Directory not empty: '/home'"},
		{"os.makedirs('d')", "FileExistsError: [Errno 17] File exists: '/home/user/d'"},
		{"open('b').read()", "UnicodeDecodeError: 'utf-8' codec can't decode byte 0xff in position 0"},
		{"try: open('b').read()\nexcept ValueError: print('caught')", "caught\n"},
		{"Path('crlf').write_bytes(b'a\\r\\nb')\nraw = open('crlf', newline='')", ""},
		{"raw.read(), open('crlf').read(), Path('crlf').read_text()", `('a\r\nb', 'a\nb', 'a\nb')`},
	} {
		s.expect(c[0], c[1])
	}
}

func TestLargeFiles(t *testing.T) {
	s := withFiles(t)
	s.expect("Path('a').write_bytes(b'ab' * (4 << 20))\nlen(Path('a').read_bytes())", "8388608")
	s.expect("Path('a').write_text('€' * (3 << 20))\nPath('a').read_text() == '€' * (3 << 20)", "True")
	s.expectPart("with open('a', 'a') as f:\n    while True: f.write('a' * (4 << 20))", "OSError: ENOSPC")
	s.expectPart("open('a').read()", "MemoryError", "is read whole")
}

func TestModulesFromFiles(t *testing.T) {
	s := withFiles(t)
	s.run(`
os.makedirs('package/plain')
Path('one.py').write_bytes(b'\xef\xbb\xbfdef fail():\r\n    return 1 / 0\r\nvalue = 1\r\n')
Path('package/__init__.py').write_text('from package.two import value')
Path('package/two.py').write_text('value = 2')
Path('package/plain/three.py').write_text('value = 3')
Path('sized.py').write_text('class A:\n    def __len__(self): return 0')`)
	s.expect("import one, package\nfrom package.plain import three\none.value, package.value, three.value", "(1, 2, 3)")
	equal(t, "the traceback", s.run("one.fail()").err.GetTraceback(), `Traceback (most recent call last):
  File "<cell-4>", line 1, in <module>
    one.fail()
  File "/home/user/one.py", line 2, in fail
    return 1 / 0
ZeroDivisionError: division by zero
`)
	s.expectPart("import sized", "sized.py: line 2 defines __len__", "code-interpreter-v1")
}
