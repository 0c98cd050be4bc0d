package dockerfile

import (
	"archive/tar"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
)

// contextOf takes "file=contents" and "symlink->target".
func contextOf(t *testing.T, files ...string) (dir string) {
	dir = t.TempDir()
	for _, file := range files {
		name, contents, isFile := strings.Cut(file, "=")
		if !isFile {
			name, contents, _ = strings.Cut(file, "->")
		}
		path := filepath.Join(dir, name)
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		if err == nil && isFile {
			err = os.WriteFile(path, []byte(contents), 0o644)
		} else if err == nil {
			err = os.Symlink(contents, path)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func parse(t *testing.T, dir, text string, args map[string]string) (*Build, error) {
	context, err := OpenContext(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = context.Close() })
	return Parse(strings.NewReader(text), context, args)
}

func TestSteps(t *testing.T) {
	text := "\ufeffARG TAG=1\r\nfrom --platform=linux/amd64 img:$TAG AS only\r\nARG TAG\nARG SRC=a UNSET\n# a comment\n" +
		"ENV A=\"x y\" \\\n  B=$A\nENV OLD style here\nCOPY --chown=me $SRC ../b /app\nEXPOSE 80\nUSER me\n"
	build, err := parse(t, contextOf(t, "a=1", "b=2"), text, map[string]string{"TAG": "it's"})
	if err != nil {
		t.Fatal(err)
	}
	got := build.Recipe.FromImage
	for i, step := range build.Recipe.Steps {
		got += fmt.Sprintf("; %d %s %s", build.Lines[i], step.Type, strings.Join(step.Args, "|"))
	}
	const want = `img:it's; 2 USER root; 2 WORKDIR /; 3 ARG TAG|'it'\''s'; 4 ARG SRC|a; ` +
		`6 ENV A|"x y"|B|$A; 8 ENV OLD|style here; ` +
		`9 COPY a|/app/|me|; 9 COPY b|/app/|me|; 11 USER me; 11 WORKDIR ~`
	if got != want || len(build.Notes) != 2 {
		t.Errorf("got %s\nwant %s\nwith the notes %q", got, want, build.Notes)
	}
}

func TestCommandsMeanWhatTheyDoInDocker(t *testing.T) {
	for text, want := range map[string]string{
		`RUN echo "$((1 + 1))"`:                                      "2",
		`RUN ["echo", "$HOME", "it's"]`:                              "$HOME it's",
		"RUN <<EOF\nx=1\necho $x\nEOF":                               "1",
		"RUN <<EOF\n#!/bin/cat\n'a'\nEOF":                            "#!/bin/cat\n'a'",
		"RUN cat <<'A' && cat <<B\n$1\nA\n$((2))\nB":                 "$1\n2",
		"SHELL [\"echo\", \"-n\"]\nRUN a  b":                         "a  b",
		`CMD echo $((3))`:                                            "3",
		"CMD [\"a b\"]\nENTRYPOINT [\"printf\", \"<%s>\"]":           "<a b>",
		"ENTRYPOINT [\"printf\", \"<%s>\"]\nCMD a b":                 "</bin/sh><-c><a b>",
		"ENTRYPOINT echo alone\nCMD [\"left out\"]":                  "alone",
		"ENTRYPOINT [\"false\"]\nENTRYPOINT []\nCMD [\"echo\",\"\"]": "",
		`HEALTHCHECK --interval=5s CMD ["echo", "well"]`:             "well",
	} {
		build, err := parse(t, t.TempDir(), "FROM a\n"+text, nil)
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		command := build.Recipe.StartCmd + build.Recipe.ReadyCmd
		if step := build.Recipe.Steps[2]; step.Type == "RUN" {
			command = step.Args[0]
		}
		output, err := exec.Command("sh", "-c", command).CombinedOutput()
		if err != nil || command == "" || strings.TrimSpace(string(output)) != want {
			t.Errorf("%s became %s, which gave %q, %v", text, command, output, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	outside := contextOf(t, "secret=1")
	dir := contextOf(t, "a.tgz=1", "hidden=1", ".dockerignore=hidden", "out->"+outside)
	for text, want := range map[string]string{
		"":                                     "no instructions",
		"ARG A":                                "no FROM",
		"RUN true":                             "line 1: RUN: it comes ahead of FROM",
		"FROM a\nFROM b":                       "line 2: FROM: several stages",
		"FROM a\nCOPY --from=b x y":            "several stages",
		"FROM scratch":                         "--archive",
		"FROM a\nRUNN true":                    "no such instruction",
		"FROM a\nUSER":                         "needs an argument",
		"FROM a\nRUN --mount=type=secret true": "--mount=type=secret is not supported",
		"FROM a\nADD a.tgz /":                  "does not fetch or unpack",
		"FROM a\nCOPY none* /":                 `has no "none*"`,
		"FROM a\nCOPY hidden /":                "leaves nothing",
		"FROM a\nCOPY out/secret /":            "escapes",
		"FROM a\nCOPY ../" + filepath.Base(outside) + " /": "has no",
	} {
		if _, err := parse(t, dir, text, nil); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
	_, err := parse(t, dir, "FROM a", map[string]string{"TYPO": ""})
	if !strings.Contains(fmt.Sprint(err), "no ARG TYPO") {
		t.Error(err)
	}
}

func TestFilesGoByTheirContents(t *testing.T) {
	dir := contextOf(t, "src/a=1", "src/link->/etc/passwd", "logs/x.log=1", "logs/keep.log=1",
		".dockerignore=logs\n!logs/keep.log\n.dockerignore")
	pack := func() (hash, names string) {
		build, err := parse(t, dir, "FROM a\nCOPY . /", nil)
		if err != nil {
			t.Fatal(err)
		}
		var data bytes.Buffer
		hash = build.Recipe.Steps[2].FilesHash
		if err := build.Files[hash](&data); err != nil {
			t.Fatal(err)
		}
		plain, _ := zstd.NewReader(&data)
		defer plain.Close()
		entries := tar.NewReader(plain)
		for h, err := entries.Next(); err == nil; h, err = entries.Next() {
			names += fmt.Sprintf(" %s%s", h.Name, h.Linkname)
		}
		return hash, names
	}
	first, names := pack()
	if names != " . logs/keep.log src src/a src/link/etc/passwd" {
		t.Error(names)
	}
	file := filepath.Join(dir, "src", "a")
	if err := os.Chtimes(file, time.Unix(1, 0), time.Unix(1, 0)); err != nil {
		t.Fatal(err)
	}
	if touched, _ := pack(); touched != first {
		t.Error("a new time has changed the hash")
	} else if err := os.WriteFile(file, []byte("2"), 0); err != nil {
		t.Fatal(err)
	} else if changed, _ := pack(); changed == first {
		t.Error("new contents have not changed the hash")
	}
}
