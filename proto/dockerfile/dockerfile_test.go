package dockerfile

import (
	"fmt"
	"strings"
	"testing"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
)

func TestOnlyNeededStagesAreBuilt(t *testing.T) {
	const text = `ARG BASE=img
FROM $BASE:1 AS tools
FROM broken AS unused
FROM tools AS app-amd64
COPY --from=Later a b
FROM scratch AS later
FROM app-$TARGETARCH
RUN --mount=from=0,dst=/m --mount=from=other:2,dst=/n true`
	for target, want := range map[string]string{
		"":       "[FROM mine:1 AS tools FROM scratch AS later FROM tools AS app-amd64 FROM app-amd64] on mine:1",
		"LATER":  "[FROM scratch AS later] on ",
		"unused": "[FROM broken AS unused] on broken",
	} {
		f, err := Parse(text, Options{Target: target, Args: map[string]string{"BASE": "mine", "TYPO": ""}}, "amd64")
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(f.Stages, " on ", f.Origin()); got != want || fmt.Sprint(f.UnusedArgs()) != "[TYPO]" {
			t.Errorf("%q: got %s, and unused %s", target, got, f.UnusedArgs())
		}
	}
}

// expandAll returns the scope at the end of the target, and its last instruction.
func expandAll(text string, args map[string]string) (*Scope, Instruction, error) {
	f, err := Parse(text, Options{Args: args}, "amd64")
	if err != nil {
		return nil, Instruction{}, err
	}
	scope := f.NewScope(map[string]string{"IMAGE": "a.tar.gz"})
	var last Instruction
	for _, last = range f.Stages[len(f.Stages)-1].Instructions {
		if err := scope.Expand(last); err != nil {
			return nil, last, last.Fail(err)
		}
	}
	return scope, last, nil
}

func TestVariables(t *testing.T) {
	for text, want := range map[string]string{
		`ENV X="$IMAGE ${IMAGE%%.*} ${IMAGE#*.}"`:          "a.tar.gz a tar.gz",
		`ENV X="${IMAGE//./_} ${NONE:-d} ${IMAGE:+e}"'$f'`: "a_tar_gz d e$f",
		"ENV X=$GLOBAL":                             "",
		"ARG GLOBAL\nENV X=$GLOBAL":                 "g",
		"ARG GIVEN=${NONE:?}\nENV X=$GIVEN":         "it's $x",
		"ARG TARGETPLATFORM\nARG X=$TARGETPLATFORM": "linux/amd64",
		"ENV A=1\nENV A=2 X=$A":                     "1",
		"ENV X=1\nARG X=2":                          "2",
		"ENV X old  style":                          "old  style",
	} {
		args := map[string]string{"GIVEN": "it's $x", "http_proxy": "p"}
		scope, _, err := expandAll("ARG GLOBAL=g\nFROM i\n"+text, args)
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		if env := scope.Environ(); env["X"] != want || env["http_proxy"] != "p" {
			t.Errorf("%s: got %q, want %q", text, env, want)
		}
	}
}

func TestSpellingDoesNotMatter(t *testing.T) {
	for _, text := range []string{
		"FROM i\nCOPY <<EOF /f\n$IMAGE\nEOF\n",
		"\ufeffFROM i\r\nCOPY <<EOF /f\r\n$IMAGE\r\nEOF",
		"  from\ti  \n\n\tcopy  \\  \n # why\n  << EOF\t/f \n$IMAGE\nEOF\n\n",
		"# escape=`\nFROM i\nCOPY `\n<<-EOF /f\n\t$IMAGE\n\tEOF\n",
	} {
		_, last, err := expandAll(text, nil)
		if err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		got := fmt.Sprint(last.Command.(*instructions.CopyCommand).SourcesAndDest)
		if got != "{/f [] [{EOF a.tar.gz\n true}]}" {
			t.Errorf("%q: got %q", text, got)
		}
	}
}

func TestAnErrorNamesItsLine(t *testing.T) {
	doubling := "FROM i\nENV A=0123456789\n" + strings.Repeat("ENV A=$A$A\n", 20)
	nested := "FROM i\nENV A=" + strings.Repeat("x", 1000) + "\nENV B=${A//x/${A//x/${A//x/$A}}}"
	for text, want := range map[string]string{
		"":                                   "no instructions",
		"ARG A":                              "no FROM",
		"RUN true":                           "line 1: RUN: it comes ahead of FROM",
		"FROM $NONE":                         "line 1: FROM: $NONE is empty",
		"FROM i\nRUNN true":                  "line 2: RUNN: unknown instruction",
		"FROM i\nUSER":                       "line 2: USER: ",
		"FROM i\n\nRUN <<EOF\ntrue\nEOF ":    "line 3: unterminated heredoc; end it with a line that has only its name",
		"FROM i\nENV A":                      "line 2: ",
		"FROM i\nCOPY --frm=a b c":           "line 2: COPY: unknown flag",
		"FROM i\nCOPY --from=1 b c":          "line 2: COPY: there is no stage 1",
		"FROM i\nCOPY --from=$A b c":         "line 2: COPY: --from takes no variables",
		"FROM i AS a\nCOPY --from=a b c":     "line 2: the stage at line 1 would have to be built before itself",
		"FROM i\nRUN --mount=type=disk true": "line 2: RUN: unsupported mount type",
		"FROM i\nENV A=${B:?needed}":         "line 2: ENV: ",
		"F\x00R\x00":                         "line 1 has a NUL",
		doubling:                             "line 17: ENV: its variables come to more",
		nested:                               "line 3: ENV: its variables come to more",
	} {
		if _, _, err := expandAll(text, nil); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.60q: got %v, want %s", text, err, want)
		}
	}
}
