package mask

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"strings"
)

const (
	// minSecret is the length of the shortest value that is masked. Shorter ones are everywhere by chance.
	minSecret = 4
	// minUnlikely is the length from which a text is not expected by chance.
	minUnlikely = 8
	// pieceBytes is the most that is looked for at once. A longer secret is found piece by piece, also
	// where only some of it is shown.
	pieceBytes = 32

	// These bound what a Set remembers after Trim.
	maxValues     = 2048
	maxValueBytes = 2 << 20
)

// A Set gathers secrets. The zero value is empty. It is not safe for concurrent use.
type Set struct {
	lastAdded map[string]uint64 // by value
	clock     uint64
	bytes     int
	masker    *Masker // nil if it is out of date
}

// Add notes secrets, or that they are still in use.
func (s *Set) Add(values ...string) {
	if s.lastAdded == nil {
		s.lastAdded = map[string]uint64{}
	}
	for _, value := range values {
		if s.lastAdded[value] == 0 {
			s.bytes += len(value)
			s.masker = nil
		}
		s.clock++
		s.lastAdded[value] = s.clock
	}
}

// Trim forgets the secrets that were added longest ago, if there are too many.
func (s *Set) Trim() {
	fits := func() bool { return len(s.lastAdded) <= maxValues && s.bytes <= maxValueBytes }
	if fits() {
		return
	}
	byAge := func(a, b string) int { return cmp.Compare(s.lastAdded[a], s.lastAdded[b]) }
	for _, value := range slices.SortedFunc(maps.Keys(s.lastAdded), byAge) {
		if fits() {
			break
		}
		delete(s.lastAdded, value)
		s.bytes -= len(value)
	}
	s.masker = nil
}

// Masker returns one for the secrets that there are now.
func (s *Set) Masker() *Masker {
	if s.masker != nil {
		return s.masker
	}
	var pieces []string
	for value := range s.lastAdded {
		for _, form := range formsOf(value) {
			for ; len(form) > pieceBytes; form = form[min(pieceBytes, len(form)-pieceBytes):] {
				pieces = append(pieces, form[:pieceBytes])
			}
			pieces = append(pieces, form)
		}
	}
	s.masker = newMasker(pieces)
	return s.masker
}

// formsOf returns the texts in which programs commonly show a secret, or the part of it that matters.
func formsOf(value string) []string {
	value = strings.TrimSpace(value)
	if len(value) < minSecret {
		return nil
	}
	var quoted strings.Builder
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // a string always can be
	forms := []string{
		value, quoted.String()[1 : quoted.Len()-2], url.QueryEscape(value), url.PathEscape(value),
		strings.ToLower(value), // as in a host's name
	}
	if len(value) >= minUnlikely {
		whole := base64.RawStdEncoding.EncodeToString([]byte(value))
		forms = append(forms, whole, whole[:len(value)/3*4]) // the rest depends on what follows
	}
	// A terminal changes line ends, and a diff puts a sign after each.
	for line := range strings.Lines(value) {
		if line = strings.TrimSpace(line); len(line) >= minUnlikely {
			forms = append(forms, line)
		}
	}
	if words := strings.Fields(value); len(words) == 2 && len(words[1]) >= minUnlikely { // as after "Bearer"
		forms = append(forms, words[1])
	}
	if address, err := url.Parse(value); err == nil {
		if password, _ := address.User.Password(); len(password) >= minSecret {
			forms = append(forms, password)
		}
	}
	forms = slices.DeleteFunc(forms, func(form string) bool { return len(form) < minSecret })
	slices.Sort(forms)
	return slices.Compact(forms)
}
