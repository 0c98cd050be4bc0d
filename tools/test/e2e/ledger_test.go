//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/anishathalye/porcupine"
)

// A ledger is the model of a durable sandbox that appends to a text. A failover may cut
// the text back, though not below what was saved, and nothing else may change it.
type ledger struct {
	text  string
	saved int
}

// An entry appends a word, or if that is empty, says that some text has been saved.
type entry struct{ word, saved string }

// unanswered is the output of an append that failed. It may have been made, once.
const unanswered = "?"

var ledgerModel = (&porcupine.NondeterministicModel{
	Init: func() []any { return []any{ledger{}} },
	Step: func(state, input, output any) (next []any) {
		l := state.(ledger)
		in := input.(entry)
		out := output.(string)
		before, appended := strings.CutSuffix(out, in.word)
		switch {
		case in.word == "" && strings.HasPrefix(l.text, in.saved):
			return []any{ledger{l.text, max(l.saved, len(in.saved))}}
		case in.word == "":
		case out == unanswered:
			for n := l.saved; n <= len(l.text); n++ {
				if n == 0 || l.text[n-1] == ' ' {
					next = append(next, ledger{l.text[:n] + in.word, l.saved})
				}
			}
			return append(next, l)
		case appended && len(before) >= l.saved && strings.HasPrefix(l.text, before):
			return []any{ledger{out, l.saved}}
		}
		return nil
	},
}).ToModel()

func TestLedgerModel(t *testing.T) {
	// A step is a word and its answer, or "saved" and a text.
	for steps, want := range map[string]bool{
		"a=a,b=ab,c=ac":              true,
		"a=a,b=?,c=abc":              true,
		"a=a,b=ab,saved=ab,c=ac":     false, // an acknowledged checkpoint is lost
		"a=a,b=?,c=abbc":             false, // a call is replayed
		"a=a,b=ab,c=ac,d=abd":        false, // a stale copy answers
		"a=a,b=ab,c=?,d=acd,e=ae":    true,
		"a=a,saved=a,b=?,c=bc,d=bcd": false,
	} {
		var history []porcupine.Operation
		words := func(text string) string { return strings.Join(strings.Split(text, ""), " ") + " " }
		for i, step := range strings.Split(steps, ",") {
			word, text, _ := strings.Cut(step, "=")
			op := porcupine.Operation{
				Input:  entry{word: word + " "},
				Output: words(text),
				Call:   int64(2 * i),
				Return: int64(2*i + 1),
			}
			if word == "saved" {
				op.Input = entry{saved: words(text)}
			} else if text == unanswered {
				op.Output = unanswered
			}
			history = append(history, op)
		}
		if porcupine.CheckOperations(ledgerModel, history) != want {
			t.Errorf("%s: want %v", steps, want)
		}
	}
}
