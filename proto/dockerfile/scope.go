package dockerfile

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"skerry.dev/skerry/proto/buildpb"
)

// Unknown is what a word expands to if that depends on an image which has not been read.
const Unknown = "\x00"

// ErrUnknown is for an instruction that cannot be read with such a word in it.
var ErrUnknown = errors.New("it depends on the image's variables")

// A Scope holds the variables of a stage. As in BuildKit, the last ARG or ENV of a name counts.
type Scope struct {
	file   *File
	values map[string]string
	// isPartial says that a variable which is not here may be in the image.
	isPartial bool
}

// NewScope starts with the variables of an image.
func (f *File) NewScope(env map[string]string) *Scope {
	s := &Scope{file: f, values: map[string]string{}}
	maps.Copy(s.values, env)
	return s
}

// PartialScope is for a reader who does not have the image.
func (f *File) PartialScope() *Scope {
	s := f.NewScope(nil)
	s.isPartial = true
	return s
}

// Clone returns the scope of a stage that starts from this one's.
func (s *Scope) Clone() *Scope {
	clone := *s
	clone.values = maps.Clone(s.values)
	return &clone
}

// Environ returns the variables that a RUN sees.
func (s *Scope) Environ() map[string]string {
	env := maps.Clone(s.file.args)
	maps.DeleteFunc(env, func(name, _ string) bool { return !isProxyArg(name) })
	if env == nil {
		env = map[string]string{}
	}
	maps.Copy(env, s.values)
	return env
}

// isProxyArg reports whether a value reaches RUN with no ARG for it.
func isProxyArg(name string) bool {
	proxies := []string{"HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "NO_PROXY", "ALL_PROXY"}
	return slices.Contains(proxies, strings.ToUpper(name))
}

// Expand replaces the variables in an instruction's words, once. If that is an ARG or an ENV,
// later instructions see its values.
func (s *Scope) Expand(in Instruction) error {
	if arg, ok := in.Command.(*instructions.ArgCommand); ok {
		return s.declare(arg)
	}
	if command, ok := in.Command.(instructions.SupportsSingleWordExpansion); ok {
		metUnknown := false
		err := command.Expand(func(word string) (string, error) {
			text, err := s.word(word)
			metUnknown = metUnknown || text == Unknown
			return text, err
		})
		if err != nil && metUnknown {
			return ErrUnknown
		}
		if err != nil {
			return err
		}
	}
	if command, ok := in.Command.(instructions.SupportsSingleWordExpansionRaw); ok {
		if err := command.ExpandRaw(s.document); err != nil {
			return err
		}
	}
	if env, ok := in.Command.(*instructions.EnvCommand); ok {
		for _, pair := range env.Env {
			if err := s.set(pair.Key, pair.Value); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Scope) declare(arg *instructions.ArgCommand) (err error) {
	for _, declared := range arg.Args {
		value, isSet := s.file.args[declared.Key]
		switch {
		case isSet:
		case declared.Value != nil:
			value, err = s.word(*declared.Value)
			isSet = true
		default:
			value, isSet = s.file.globals[declared.Key]
		}
		if err == nil && isSet {
			err = s.set(declared.Key, value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Scope) set(name, value string) error {
	if name == "" || strings.Contains(name, "=") {
		return fmt.Errorf("%.80q cannot name a variable", name)
	}
	s.values[name] = value
	size := 0
	for name, value := range s.values {
		size += len(name) + len(value)
	}
	if size > buildpb.MaxSettingsBytes {
		return errTooLong
	}
	return nil
}

func (s *Scope) word(word string) (string, error) { return s.expand(shell.NewLex(s.file.escape), word) }

// document expands a here-document, where quotes are plain text.
func (s *Scope) document(text string) (string, error) {
	lexer := shell.NewLex('\\')
	lexer.SkipProcessQuotes = true
	return s.expand(lexer, text)
}

func (s *Scope) expand(lexer *shell.Lex, word string) (string, error) {
	isKnown := true
	text, err := ExpandWord(lexer, word, func(name string) (string, bool) {
		value, ok := s.values[name]
		isKnown = isKnown && value != Unknown && (ok || !s.isPartial)
		return value, ok
	})
	if !isKnown {
		return Unknown, nil
	}
	return text, err
}

var errTooLong = fmt.Errorf("its variables come to more than %d KiB", buildpb.MaxSettingsBytes>>10)

// replacesAll finds the name in ${NAME//OLD/NEW}.
var replacesAll = regexp.MustCompile(`\$\{([\pL\p{Nd}_]+|[@*#?$!-])//`)

// maxReplacedBytes bounds the worst that a word's replacements could make of it.
const maxReplacedBytes = 64 << 20

// ExpandWord is the lexer's ProcessWord, with a bound on the memory that it takes.
func ExpandWord(lexer *shell.Lex, word string, get func(name string) (string, bool)) (string, error) {
	// A replacement can repeat its text for each byte of the value, and they can be nested.
	room := maxReplacedBytes
	for _, match := range replacesAll.FindAllStringSubmatch(word, -1) {
		value, _ := get(match[1])
		room /= len(value) + 1
	}
	env := &lookup{get: get, room: min(room-len(word), buildpb.MaxSettingsBytes)}
	if env.room < 0 {
		return "", errTooLong
	}
	text, _, err := lexer.ProcessWord(word, env)
	if env.room < 0 || len(text) > len(word)+buildpb.MaxSettingsBytes {
		return "", errTooLong
	}
	return text, err
}

// A lookup stops giving values once they have come to too much.
type lookup struct {
	get  func(name string) (string, bool)
	room int
}

func (l *lookup) Get(name string) (string, bool) {
	value, ok := l.get(name)
	l.room -= len(value)
	if l.room < 0 {
		return "", ok
	}
	return value, ok
}

// Keys is not called by the lexer.
func (*lookup) Keys() []string { return nil }
