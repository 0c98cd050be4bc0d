package settings

import (
	"fmt"
	"strings"
)

// unknown says what is wrong with a key that is not a setting of its section.
func (s *Schema) unknown(section, key string) string {
	if name, ok := s.section(key); ok {
		return fmt.Sprintf("the section %s cannot be inside %s; start it at the beginning of its line", name, section)
	}
	if flag := s.Flag(Top, key); flag != nil {
		return fmt.Sprintf("%s is not a setting of %s; move it %s", flag.Name, section, s.homeOf(flag.Name))
	}
	message := fmt.Sprintf("unknown key %.80q", key)
	if first, rest, ok := strings.Cut(key, "."); ok {
		if name, ok := s.section(first); ok {
			return fmt.Sprintf("%s; put %.80q on a line of its own, indented under `%s:`", message, rest, name)
		}
	}
	var names []string
	for _, candidate := range s.Sections {
		names = append(names, candidate.Name)
	}
	for _, flag := range s.Flags(Top) {
		names = append(names, flag.Name)
	}
	switch name := nearest(key, names); {
	case name == "":
		return message
	case s.Flag(section, name) == nil && s.Flag(Top, name) != nil:
		return fmt.Sprintf("%s; did you mean %s, which goes %s?", message, name, s.homeOf(name))
	default:
		return fmt.Sprintf("%s; did you mean %s?", message, name)
	}
}

func (s *Schema) homeOf(name string) string {
	home := "to the top level"
	for _, section := range s.Sections[1:] { // the first is no better a place than the top
		if s.Flag(section.Name, name) != nil {
			home += " or under `" + section.Name + ":`"
		}
	}
	return home
}

// nearest returns the name that text is a slip for, or a part of. If there is none, it returns "".
func nearest(text string, names []string) (best string) {
	const maxText, minPart = 80, 4
	text = fold(text)
	if len(text) > maxText {
		return ""
	}
	fewest := max(1, len(text)/3) + 1
	for _, name := range names {
		if edits := distance(text, fold(name)); edits < fewest {
			best, fewest = name, edits
		}
	}
	if best != "" {
		return best
	}
	for _, name := range names {
		overlaps := strings.Contains(fold(name), text) || strings.Contains(text, fold(name))
		if overlaps && min(len(text), len(name)) >= minPart {
			return name
		}
	}
	return ""
}

// distance counts the letters that have to be added, dropped, changed or swapped to make a into b.
func distance(a, b string) int {
	edits := make([][]int, len(a)+1)
	for i := range edits {
		edits[i] = make([]int, len(b)+1)
		for j := range edits[i] {
			switch {
			case i == 0 || j == 0:
				edits[i][j] = i + j
			case a[i-1] == b[j-1]:
				edits[i][j] = edits[i-1][j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				edits[i][j] = 1 + edits[i-2][j-2]
			default:
				edits[i][j] = 1 + min(edits[i-1][j], edits[i][j-1], edits[i-1][j-1])
			}
		}
	}
	return edits[len(a)][len(b)]
}
