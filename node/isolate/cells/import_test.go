package cells

import (
	"errors"
	"io"
	"strings"
	"testing"

	"skerry.dev/skerry/node/cellapi"
	"skerry.dev/skerry/node/isolate/state"
)

func whole(id, language, cwd string, size int64) Whole {
	return Whole{Context: cellapi.Context{ID: id, Language: language, Cwd: cwd}, Size: size}
}

func TestContextsMoveWhole(t *testing.T) {
	inBubble(t, func(from *fixture) {
		from.cell()
		from.turn("cell").store("changed").endCell()
		from.call("POST /contexts", object{"language": "ts"})

		dir := from.TempDir()
		to := openFixture(from.T, dir, state.New(dir))
		waiting := to.cell()
		to.turn("cell").store("replaced").wait()
		imported, err := to.BeginImport()
		check(to.T, err)
		if _, err := to.BeginImport(); err == nil {
			to.Error("two imports began")
		}

		exported := make(chan error)
		go func() { exported <- Export(from.Context(), from.cfg, imported.Add) }()
		turn := from.turn("")
		equal(from.T, []any{turn.AllPages, turn.load()}, []any{true, "changed"})
		turn.store("changed and fresh").wait()
		check(to.T, <-exported)

		commit := func(with func(...state.Change) error) error {
			committed := make(chan error)
			go func() { committed <- imported.Commit(to.Context(), with) }()
			trial := to.turn("")
			equal(to.T, trial.load(), "changed and fresh")
			trial.store("dropped").wait()
			return <-committed
		}
		if commit(func(...state.Change) error { return io.ErrShortWrite }) == nil {
			to.Error("a commit that failed was taken")
		}
		equal(to.T, waiting.sofar().ended, false)
		check(to.T, commit(to.state.Commit))
		imported.Close()
		waiting.failed("StateLost", "imported")
		to.turn("cancel_cell new_copy").wait()
		saved, x := to.next("cell")
		equal(to.T, []any{saved, x.count, to.state.Keys(importPrefix)}, []any{"changed and fresh", 2, []string{}})
		_, want := from.call("GET /contexts", nil)
		_, got := to.restartAgent().call("GET /contexts", nil)
		equal(to.T, got, want)
	})
}

func TestAnImportIsNotTrusted(t *testing.T) {
	inBubble(t, func(f *fixture) {
		imported, err := f.BeginImport()
		check(f.T, err)
		check(f.T, imported.Add(whole("taken", "js", "/", 1), strings.NewReader("x")))
		for _, bad := range []Whole{
			whole("taken", "js", "/", 0),
			whole("a/pages", "js", "/", 0),
			whole("default-typescript", "js", "/", 0),
			whole("a", "python", "/", 0),
			whole("a", "js", "relative", 0),
			whole("a", "js", "/\xff", 0),
			whole("a", "js", "/", -1),
			whole("a", "js", "/", 1<<62),
			whole("short", "js", "/", 2),
		} {
			if _, refused := errors.AsType[*cellapi.Refusal](imported.Add(bad, strings.NewReader("x"))); !refused {
				f.Errorf("%+v was not refused", bad)
			}
		}
		equal(f.T, f.restartAgent().state.Keys(""), []string{})
	})
}
