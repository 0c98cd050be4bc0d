package build

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/proto/buildpb"
)

func TestVariables(t *testing.T) {
	variables := map[string]string{"A": "a b", "BIG": strings.Repeat("x", 100<<10)}
	for _, c := range []struct {
		word   string
		quoted bool
		want   string
	}{
		{`$A ${A}! $NONE ${NONE:-d}`, false, "a b a b!  d"},
		{`"$A" '$A' \$A C:\dir $(id)`, false, `"a b" 'a b' $A C:\dir $(id)`},
		{`"$A"'$A'\ \$A`, true, `a b$A $A`},
		{`/x:$PATH`, true, "/x:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
		{`${NONE:-/tmp}`, true, "/tmp"},
		{`$BIG$BIG$BIG`, true, "ENV: its variables come to more than 256 KiB"},
		{`${BIG//x/$BIG}`, true, "ENV: its variables come to more than 256 KiB"},
		{`${A// /-}`, true, "a-b"},
	} {
		step, err := expand(&buildpb.Step{Type: buildpb.StepEnv, Args: []string{"$A", c.word}, Quoted: c.quoted}, variables)
		if err != nil && err.Error() != c.want || err == nil && (step.Args[0] != "$A" || step.Args[1] != c.want) {
			t.Errorf("%s: got %.80q, %v; want %q", c.word, step.GetArgs(), err, c.want)
		}
	}
}

func TestALogIsBoundedAndKeepsTheEndOfEachStep(t *testing.T) {
	l := &log{}
	for _, part := range []string{"one\r\nt", "wo\n\n\xff", strings.Repeat("x", maxLineBytes+1), "\n"} {
		_, _ = io.WriteString(l, part)
	}
	for i := range 100_000 {
		_, _ = fmt.Fprintln(l, "line", i)
	}
	_, _ = io.WriteString(l, "the cause")
	l.note(levelError, "failed")

	lines := l.all()
	last := len(lines) - 1
	got := fmt.Sprintf("%s %s %.3s %s %s, %s, %s",
		lines[0].Text, lines[1].Text, lines[2].Text, lines[3].Text,
		lines[last-2].Text, lines[last-1].Text, lines[last].Text)
	if got != "one two ?xx xx line 99999, the cause, failed" || len(lines) > maxOutputBytes/lineBytes {
		t.Errorf("%d lines: %s", len(lines), got)
	}
	if warnings := atLevel(lines, levelWarn); len(warnings) != 2 || !strings.Contains(warnings[0].Text, "full") {
		t.Error(warnings)
	}
}

func TestAnUploadThatIsCutShortLeavesTheLastOne(t *testing.T) {
	dir := t.TempDir()
	b, err := openBlobs(dir, 1, diskspace.NewLedger(dir), slog.Default())
	if err != nil {
		t.Fatal(err)
	}
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = io.WriteString(w, "contents")
	_ = w.Close()
	whole, err := b.unpack(t.Context(), "key", bytes.NewReader(packed.Bytes()))
	if err != nil {
		t.Fatal(err)
	}
	whole.Close()
	if _, err := b.unpack(t.Context(), "key", bytes.NewReader(packed.Bytes()[:packed.Len()-9])); err == nil {
		t.Error("it was taken")
	}
	kept := b.get(t.Context(), "key")
	defer kept.Close()
	if text, _ := io.ReadAll(kept); string(text) != "contents" || b.get(t.Context(), "other") != nil {
		t.Errorf("%q", text)
	}
}

func TestASecretIsMaskedHoweverItArrives(t *testing.T) {
	const output = "token=open sesame!\n{\nsecond line\nopen"
	for size := 1; size <= len(output); size++ {
		var shown bytes.Buffer
		m := newMask(&shown, map[string][]byte{"a": []byte("open sesame\n"), "b": []byte("{\r\n  second line\r\n}")})
		for part := range slices.Chunk([]byte(output), size) {
			_, _ = m.Write(part)
		}
		m.Flush()
		if shown.String() != "token=***!\n{\n***\nopen" {
			t.Errorf("in parts of %d: %q", size, &shown)
		}
	}
}
