package monty

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"skerry.dev/skerry/node/worker/engine"
	"skerry.dev/skerry/node/worker/monty/source"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/isolatepb"
	"skerry.dev/skerry/proto/montypb"
)

const (
	memoryError = "MemoryError"
	// overLimit starts the message of Monty's own MemoryError.
	overLimit = "memory limit exceeded"

	helpersFile = "/" + source.Helpers + ".py"

	useMoreMemory = "use a template with more memory, or " + api.TemplateInterpreter
	useCPython    = "An isolate runs a subset of Python; the template " + api.TemplateInterpreter + " has all of it"

	// maxErrorBytes keeps an error within one effect. The node cuts it further.
	maxErrorBytes = 4 << 20
	// repeatsShown is how often CPython shows a frame that repeats.
	repeatsShown = 3
)

func outOfMemory(limit int64) error {
	message := fmt.Sprintf("the cell needed more than the isolate's %d MiB of memory; %s", limit>>20, useMoreMemory)
	return &engine.Crash{Name: memoryError, Message: message}
}

// tooLargeToSave is for a dump that fails. Monty makes one within the same limit, and copies it twice.
func tooLargeToSave(limit int64) error {
	message := fmt.Sprintf("the variables are too large to be saved, which they may be from a quarter of the "+
		"isolate's %d MiB of memory on; keep the data in a file, or %s", limit>>20, useMoreMemory)
	return &engine.Crash{Name: memoryError, Message: message}
}

func crashed(cause string) error {
	return &engine.Crash{Name: "InterpreterCrashed", Message: "the Python interpreter has ended: " + cause}
}

// refusal is for an error of the package source.
func refusal(err error) error {
	class := "SyntaxError"
	_, isIgnored := errors.AsType[*source.IgnoredMethodError](err)
	if _, isLost := errors.AsType[*source.LostChangeError](err); isIgnored || isLost {
		class = "NotImplementedError"
	}
	return raised{&montypb.Exception{Class: class, Message: err.Error()}}
}

// describe gives an exception that a cell has not caught the form that it has in a Linux sandbox.
func (t *turn) describe(e *montypb.Exception) *isolatepb.CellError {
	class, value := e.Class, clip(e.Message)
	switch {
	case t.isToolError(value):
		class = "ToolError"
	case class == "KeyError" && strings.Trim(value, "-0123456789") != "":
		value = "'" + value + "'" // Monty has only the key's text, and not its type
	case isBeyondSubset(e):
		value += ". " + useCPython
	}
	last := class
	if value != "" {
		last += ": " + value
	}
	return &isolatepb.CellError{
		Name:      class[strings.LastIndexByte(class, '.')+1:],
		Value:     value,
		Traceback: clip(t.traceback(e.Frames)) + last + "\n",
	}
}

func clip(text string) string { return strings.ToValidUTF8(text[:min(len(text), maxErrorBytes)], "") }

func (t *turn) isToolError(message string) bool {
	tool, _, _ := strings.Cut(message, ": ")
	return slices.Contains(t.state.Cell.Failed, tool)
}

// gaps match an exception's class and message when the code may be right, and Monty lacks something.
var gaps = regexp.MustCompile(`^(` + strings.Join([]string{
	`\w+: .*\b(Monty|in monty|monty syntax)\b`,
	`NameError: name '(aiter|anext|ascii|breakpoint|bytearray|callable|classmethod|compile|delattr|dir|exit|` +
		`get_ipython|globals|help|input|memoryview|quit|staticmethod|super|vars|__import__|_skerry|` +
		`\w*ExceptionGroup|(BlockingIO|BrokenPipe|Buffer|ChildProcess|Connection\w*|EOF|Environment|FloatingPoint|IO|` +
		`Indentation|Interrupted|ProcessLookup|Reference|System|Tab|Unicode|UnicodeTranslate)Error|` +
		`GeneratorExit|StopAsyncIteration|\w*Warning)'`,
	`\w+: .*\bnot yet supported\b`,
	// A name with a dot is that of a class of the standard library.
	`AttributeError: (module '|(type object )?'(module|function|\w+\.[\w.]+|\w+Error|Exception|PosixPath|Decimal|` +
		`Counter|defaultdict|deque|bytes|frozenset|range|slice)')`,
	`AttributeError: .* has no attribute '__\w+__'`,
	`LookupError: unknown encoding`,
	`TypeError: (\w+_text\(\) takes no keyword|JSON\w+coder\.__init__\(\) got an unexpected|Pattern\.\w+\(\) takes|` +
		`'typing\.|cannot create 'object')`,
	`ImportError: (cannot import name|attempted relative import)`,
	`TypeError: 'list' object is not an iterator`, // a generator expression makes a list
	`\w+: (print\(\) 'file' argument|exclusive creation mode|update modes)`,
	`ModuleNotFoundError: .* is not a package`,
}, "|") + `)`)

var missingAttribute = regexp.MustCompile(`^(?:type object )?'(\w+)' (?:object )?has no attribute '(\w+)'$`)

func isBeyondSubset(e *montypb.Exception) bool {
	var line string
	if len(e.Frames) > 0 {
		line = strings.TrimSpace(source.Original(e.Frames[len(e.Frames)-1].Code))
	}
	missing := missingAttribute.FindStringSubmatch(e.Message)
	switch {
	case missing != nil && source.CPythonHas(missing[1], missing[2]):
		return true
	case e.Class == "NotImplementedError" && !strings.Contains(line, "raise NotImplementedError"):
		return true
	case e.Class == "SyntaxError" && (strings.HasPrefix(line, "!") || strings.HasPrefix(line, "%")):
		return true // IPython's
	}
	return gaps.MatchString(e.Class + ": " + clip(e.Message))
}

func (t *turn) traceback(frames []*montypb.Exception_Frame) string {
	var shown []string
	for _, frame := range frames {
		if text := t.frameText(frame); text != "" {
			shown = append(shown, text)
		}
	}
	var text strings.Builder
	if len(shown) > 0 {
		text.WriteString("Traceback (most recent call last):\n")
	}
	for len(shown) > 0 {
		repeats := 1
		for repeats < len(shown) && shown[repeats] == shown[0] {
			repeats++
		}
		text.WriteString(strings.Repeat(shown[0], min(repeats, repeatsShown)))
		if repeats > repeatsShown {
			fmt.Fprintf(&text, "  [Previous line repeated %d more times]\n", repeats-repeatsShown)
		}
		shown = shown[repeats:]
	}
	return text.String()
}

// frameText returns "" for a frame of ours.
func (t *turn) frameText(frame *montypb.Exception_Frame) string {
	file, code := frame.File, frame.Code
	if src, isCell := t.state.sourceOf(file); isCell {
		file, code = fmt.Sprintf("<cell-%d>", src.Count), source.Original(code)
	} else if strings.HasPrefix(file, feedPrefix) || file == helpersFile {
		return ""
	}
	text := fmt.Sprintf("  File %q, line %d", file, frame.GetStart().GetLine())
	if !frame.IsSyntax {
		text += ", in " + cmp.Or(frame.Function, "<module>")
	}
	if code = strings.TrimSpace(code); code != "" {
		text += "\n    " + code
	}
	return text + "\n"
}
