package settings

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// Version is that of the file's format.
	Version      = 1
	versionKey   = "version"
	maxFileBytes = 1 << 20
)

// ReadFile adds the settings of a YAML file, below those that are there. What
// is wrong with it goes to Problems.
func (s *Set) ReadFile(name string) {
	r := fileReader{Set: s, name: name}
	text, err := readText(name)
	if err != nil {
		s.Problems = append(s.Problems, Problem{Message: "reading the configuration: " + err.Error()})
		return
	}
	r.lines = strings.Split(text, "\n")
	decoder := yaml.NewDecoder(strings.NewReader(text))
	seen := false
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return
		}
		if err != nil {
			r.syntax(err)
			return
		}
		if len(document.Content) == 0 || isNull(document.Content[0]) {
			continue
		}
		root := document.Content[0]
		if seen {
			r.fail(root.Line, "a second YAML document starts here; remove the --- above it")
			return
		}
		seen = true
		if r.isReadable(root) {
			r.mapping(Top, root)
		}
	}
}

// readText returns a file as UTF-8, with plain line ends. Text from a web page has its no-break spaces made plain.
func readText(name string) (string, error) {
	file, err := os.Open(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	decoded := transform.NewReader(file, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
	data, err := io.ReadAll(io.LimitReader(decoded, maxFileBytes+1))
	if err != nil {
		return "", err
	}
	if len(data) > maxFileBytes {
		return "", fmt.Errorf("%s has more than %d MiB", name, maxFileBytes>>20)
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return "", fmt.Errorf("%s is not text; save it as UTF-8", name)
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ").Replace(string(data)), nil
}

type fileReader struct {
	*Set
	name  string
	lines []string
}

func (r fileReader) fail(line int, format string, args ...any) {
	r.Problems = append(r.Problems, Problem{Source{File: r.name, Line: line}, fmt.Sprintf(format, args...)})
}

// syntax reports text that is not YAML.
func (r fileReader) syntax(err error) {
	line, message := 0, err.Error()
	if load, ok := errors.AsType[*yaml.LoadError](err); ok {
		line, message = min(load.Mark.Line, len(r.lines)), load.Message
		if from := load.ContextMark.Line; from > 0 && from < line {
			message += fmt.Sprintf(" (%s from line %d)", load.ContextMsg, from)
		}
	}
	// The parser often notices a tab only by what follows from it.
	for i, text := range r.lines[:line] {
		rest := strings.TrimLeft(text, " \t")
		hasTab := strings.Contains(text[:len(text)-len(rest)], "\t")
		isContent := rest != "" && rest[0] != '#'
		if hasTab && (isContent || i+1 == line) {
			r.fail(i+1, "this line is indented with a tab, which YAML forbids; use spaces")
			return
		}
	}
	r.fail(line, "this is not YAML: %s; check the indentation, the quotes, and that a space follows each key's colon",
		message)
}

// isReadable comes before all else, since a later format's keys would be reported as misspelt.
func (r fileReader) isReadable(root *yaml.Node) bool {
	for i := 0; root.Kind == yaml.MappingNode && i < len(root.Content); i += 2 {
		if key, value := root.Content[i], root.Content[i+1]; fold(key.Value) == versionKey {
			if version, err := strconv.ParseFloat(strings.TrimSpace(value.Value), 64); err != nil || version != Version {
				r.fail(key.Line,
					"the file has version %.20q, and this release reads version %d; "+
						"upgrade Skerry, or correct the number", value.Value, Version)
				return false
			}
		}
	}
	return true
}

func (r fileReader) mapping(section string, node *yaml.Node) {
	if node.Kind != yaml.MappingNode {
		r.fail(node.Line, "expected lines such as `key: value`, with a space after the colon")
		return
	}
	lines := map[string]int{}
	for i := 0; i < len(node.Content); i += 2 {
		key, value := node.Content[i], resolve(node.Content[i+1])
		if first, ok := lines[fold(key.Value)]; ok {
			r.fail(key.Line, "%.80q is given twice, first on line %d; keep one", key.Value, first)
			continue
		}
		lines[fold(key.Value)] = key.Line
		r.entry(section, key, value)
	}
}

// entry reads one key, which names a section, a setting or the file's version.
func (r fileReader) entry(section string, key, value *yaml.Node) {
	name, isSection := r.schema.section(key.Value)
	flag := r.schema.Flag(section, key.Value)
	switch {
	case section == Top && isSection:
		if !isNull(value) {
			r.mapping(name, value)
		}
	case flag != nil:
		r.setting(section, flag, key.Line, value)
	case section == Top && fold(key.Value) == versionKey:
	// isReadable has checked it.
	default:
		r.fail(key.Line, "%s", r.schema.unknown(section, key.Value))
	}
}

func (r fileReader) setting(section string, flag *pflag.Flag, line int, value *yaml.Node) {
	if isNull(value) {
		return
	}
	texts, err := textsOf(flag, value)
	if err == nil {
		texts, err = besideFile(flag, texts, filepath.Dir(r.name))
	}
	if err != nil {
		r.fail(line, "%s %v", path(section, flag.Name), err)
		return
	}
	r.add(section, flag, texts, Source{File: r.name, Line: line})
}

// textsOf returns a value as it was written, since the flag decides on its type
// and not YAML: `no` may be a region.
func textsOf(flag *pflag.Flag, value *yaml.Node) (texts []string, _ error) {
	if value.Kind == yaml.ScalarNode {
		return split(flag, value.Value), nil
	}
	if !isList(flag) {
		return nil, errors.New("takes one value, on the line of its key")
	}
	for i := 0; i < len(value.Content); i++ {
		item, name := resolve(value.Content[i]), ""
		if value.Kind == yaml.MappingNode {
			i++
			item, name = resolve(value.Content[i]), item.Value+"="
		}
		if item.Kind != yaml.ScalarNode {
			return nil, fmt.Errorf("takes a list of plain values, which the item on line %d is not; put it in quotes", item.Line)
		}
		if !isNull(item) || name != "" {
			texts = append(texts, name+item.Value)
		}
	}
	return texts, nil
}

// besideFile makes paths relative to the file, since a service's working directory is anywhere.
func besideFile(flag *pflag.Flag, texts []string, dir string) (_ []string, err error) {
	for i, text := range texts {
		text = strings.TrimSpace(text)
		switch kind, _ := pflag.UnquoteUsage(flag); {
		case !isPath(flag), text == "", filepath.IsAbs(text), strings.Contains(text, "://"):
		case text[0] == '~' || text[0] == '$':
			return nil, fmt.Errorf("starts with %c, which only a shell expands; write the path in full", text[0])
		case kind == "PATH" && !strings.Contains(text, "/"): // a program, looked for in $PATH
		default:
			if texts[i], err = filepath.Abs(filepath.Join(dir, text)); err != nil {
				return nil, err
			}
		}
	}
	return texts, nil
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }
