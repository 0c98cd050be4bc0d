package source

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// Helpers is the name of the module that edited code uses.
const Helpers = "_skerry"

// What a cell's last expression is put between. The feed then gives True for None, or else the value's
// repr and the value. Monty keeps every feed's text for ever, so this is short.
const (
	beforeValue = "_skerry_value = "
	afterValue  = "\n_skerry_value is None or (f'{(_ := _skerry_value)!r}', _)"
)

// A Cell is code that is ready for Monty.
type Cell struct {
	Code string
	// HasValue says that the code ends with an expression whose value is the cell's result.
	HasValue bool
	// NeedsHelpers says that the module Helpers has to be imported first.
	NeedsHelpers bool
	// HasFunctions says that some of the code may run during later cells.
	HasFunctions bool
	// Scopes tell the parts of Code that are async.
	Scopes  Scopes
	Seeding Seeding
	// Environ is that of the context, with this cell.
	Environ Environ
}

// An edit replaces some bytes of the code.
type edit struct {
	start, end int32
	with       string
}

// Prepare edits a cell's code. It leaves code that cannot be valid for Monty to refuse.
func Prepare(code string, before Environ) (Cell, error) {
	t, err := scan(dedent(normalize(code)))
	if err != nil {
		return Cell{}, err
	}
	if t.isBroken {
		return Cell{Code: t.code, Environ: before}, nil
	}
	if err := t.checkMethods(); err != nil {
		return Cell{}, err
	}
	seeding, seedEdits := t.seeding(true)
	after, environEdits := t.environEdits(before)
	edits := slices.Concat(t.toolErrorEdits(), environEdits, t.idiomEdits(), seedEdits)
	cell := Cell{
		NeedsHelpers: len(edits) > 0 || t.mentions("ToolError") || t.mentions("display"),
		HasFunctions: t.mentions("def") || t.mentions("lambda"),
		Seeding:      seeding,
		Environ:      after,
	}
	if start, found := t.lastExpression(); found {
		end := int32(len(t.code))
		cell.HasValue = true
		edits = slices.Concat([]edit{{start, start, beforeValue}}, edits, []edit{{end, end, afterValue}})
	}
	cell.Code = apply(t.code, edits)
	if t.mentions("await") || t.mentions("async") {
		edited, err := scan(cell.Code)
		if err != nil {
			return Cell{}, err
		}
		cell.Scopes = edited.scopes()
	}
	return cell, nil
}

// PrepareModule checks the code of a module, which is not edited.
func PrepareModule(code string) (string, Seeding, error) {
	t, err := scan(normalize(code))
	if err != nil {
		return "", Seeding{}, err
	}
	seeding, _ := t.seeding(false)
	return t.code, seeding, cmp.Or(t.checkMethods(), t.checkEnviron())
}

// LineEnds makes each line end in "\n".
var LineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// normalize drops a byte order mark, and ends each line with "\n", as CPython does also inside strings.
func normalize(code string) string { return LineEnds.Replace(strings.TrimPrefix(code, "\uFEFF")) }

// dedent takes the first line's indentation off every line that has it, as IPython does.
func dedent(code string) string {
	blank := code[:len(code)-len(strings.TrimLeft(code, " \t\n"))]
	indent := blank[strings.LastIndexByte(blank, '\n')+1:]
	if indent == "" {
		return code
	}
	return strings.ReplaceAll("\n"+code, "\n"+indent, "\n")[1:]
}

func apply(code string, edits []edit) string {
	slices.SortStableFunc(edits, func(a, b edit) int {
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.end, b.end))
	})
	var edited strings.Builder
	var at int32
	for _, e := range edits {
		edited.WriteString(code[at:e.start])
		edited.WriteString(e.with)
		at = e.end
	}
	edited.WriteString(code[at:])
	return edited.String()
}

var (
	errorViews = regexp.MustCompile(`_skerry\.view\(([^)]*)\)`)
	otherEdits = strings.NewReplacer(beforeValue, "", caughtClass, "ToolError",
		beforeBound, "", beforeUnbound, "", afterMethod, "", beforeEncoding, "", afterEncoding, "",
		beforeModuleSeed, "", beforeInstanceSeed, "", afterSeed, "",
		environSave, "", environShared, "os.environ", getenv, "os.getenv", environ, "os.environ", Helpers+".", "")
)

// Original undoes the edits in a line, for a traceback.
func Original(line string) string { return otherEdits.Replace(errorViews.ReplaceAllString(line, "$1")) }

func (t *text) mentions(word string) bool {
	for i := range t.tokens {
		if t.word(i) == word {
			return true
		}
	}
	return false
}

var statementWords = strings.Fields(`@ assert async break class continue def del elif else except finally for from
	global if import nonlocal pass raise return try while with yield`)

// lastExpression returns where the last statement starts, if it is an expression with no ";" after it.
func (t *text) lastExpression() (start int32, found bool) {
	line := len(t.tokens) - 1
	for line >= 0 && t.tokens[line].indent < 0 {
		line--
	}
	if line < 0 || t.tokens[line].indent > 0 {
		return 0, false
	}
	first := line
	isExpression, inLambda := true, false
	for i := line; i < len(t.tokens); i++ {
		switch word := t.word(i); {
		case t.tokens[i].depth > 0 || inLambda && word != ";":
		case word == ";":
			first, isExpression, inLambda = i+1, true, false
		case word == ":" && slices.Contains(statementWords, t.word(first)):
			return 0, false // the rest of the line is a block
		case word == "=" || word == ":":
			isExpression = false
		case word == "lambda":
			inLambda = true
		}
	}
	if !isExpression || first == len(t.tokens) || slices.Contains(statementWords, t.word(first)) {
		return 0, false
	}
	return t.tokens[first].start, true
}
