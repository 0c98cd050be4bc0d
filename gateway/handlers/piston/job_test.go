package piston

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/guestpb"
)

// read takes the members that differ from those of a small job in Python.
func read(t *testing.T, members string) (*job, guestpb.Batch, error) {
	body := api.PistonJob{Language: "python", Version: "*"}
	if !strings.Contains(members, `"files"`) {
		body.Files = []api.PistonFile{{Content: new("")}}
	}
	if err := json.Unmarshal([]byte("{"+members+"}"), &body); err != nil {
		t.Fatal(err)
	}
	j, err := readJob(&body)
	if err != nil {
		return nil, guestpb.Batch{}, err
	}
	batch, err := j.batch()
	return j, batch, err
}

func named(names ...string) string {
	var files []string
	for _, name := range names {
		files = append(files, fmt.Sprintf(`{"name": "%s", "content": ""}`, name))
	}
	return `"files": [` + strings.Join(files, ",") + `]`
}

func TestABadJobIsRefusedWithItsCause(t *testing.T) {
	for members, want := range map[string]string{
		`"language": ""`:                "language is required as a string",
		`"version": ""`:                 "version is required as a string",
		`"language": "cobol"`:           "cobol-* runtime is unknown",
		`"version": "newest"`:           "python-newest runtime is unknown",
		`"files": null`:                 "files is required as an array",
		`"files": []`:                   "at least one utf8",
		`"files": [{"name": "a"}]`:      "files[0].content is required",
		`"args": ["\u0000"]`:            "no NUL",
		`"run_timeout": -1`:             "run_timeout must be non-negative",
		`"compile_cpu_time": 1e300`:     "compile_cpu_time cannot exceed the configured limit of 240000",
		named("a", "../b"):              "files[1].name",
		named("/etc/passwd"):            "files[0].name",
		named("a/.."):                   "files[0].name",
		named(`a\u0000`):                "files[0].name",
		named("a", "./a"):               "two files",
		named("a/b/c", "a"):             "the directory of",
		named(strings.Repeat("a", 251)): "files[0].name",

		`"language": "ts", ` + named("a", "a.ts"):         "two files",
		`"files": [{"content": "zz", "encoding": "hex"}]`: `cannot be read as "hex"`,
		`"files": [{"content": "", "encoding": "rot13"}]`: "the encodings are",
	} {
		_, _, err := read(t, members)
		if !httpx.HasStatus(err, http.StatusBadRequest) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s: got %v, want %q", members, err, want)
		}
	}
}

func TestVersionsAreMatchedAgainstWhatTheImagePrints(t *testing.T) {
	installed := parseVersions("\n#bash\nGNU bash, version 5.2.37(1)-release\n\n#c\n\n#python\nPython 3.13.5\n")
	for members, want := range map[string]bool{
		`"version": "3"`:                         true,
		`"version": "3.x"`:                       true,
		`"version": "3.13.5"`:                    true,
		`"version": ">=3.9 <4"`:                  true,
		`"version": "2 || ^3.10.0"`:              true,
		`"version": "3.10.0"`:                    false,
		`"language": " SH", "version": "~5.2.0"`: true,
		`"language": "c"`:                        false,
	} {
		j, _, err := read(t, members)
		if err != nil || j.accepts(installed) != want {
			t.Errorf("%s: want %t, and the error is %v", members, want, err)
		}
	}
}

func TestFilesAreDecodedAndTheFirstTextIsTheMainOne(t *testing.T) {
	_, batch, err := read(t, `"files": [{"content": "_-8\n", "encoding": "base64"},
		{"content": "/+8=", "encoding": "base64"}, {"content": "ff EF", "encoding": "HEX"}, {"content": "é"}]`)
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range []string{"\xff\xef", "\xff\xef", "\xff\xef", "é"} {
		if got := string(batch.Files[i].Content); got != want {
			t.Errorf("file %d has %q", i, got)
		}
	}
	if args := batch.Stages[0].Args; args[1] != "file3.code" {
		t.Errorf("it runs %q", args)
	}
}

func TestCHasOnlyItsSourcesCompiled(t *testing.T) {
	_, batch, err := read(t, `"language": "c", "run_timeout": 5000, `+named("-main", "b.c", "b.h", "in.txt", "@c"))
	if err != nil {
		t.Fatal(err)
	}
	compile, run := batch.Stages[0], batch.Stages[1]
	sources := compile.Args[slices.Index(compile.Args, "c")+1 : slices.Index(compile.Args, "-lm")]
	if !slices.Equal(sources, []string{"./-main", "b.c", "./@c"}) {
		t.Errorf("it compiles %q", sources)
	}
	if compile.WallTime != 10*time.Second || run.CPUTime != 5*time.Second || run.MemoryBytes != 0 {
		t.Errorf("the limits are %+v and %+v", compile, run)
	}
}
