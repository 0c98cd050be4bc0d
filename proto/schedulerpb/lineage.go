package schedulerpb

import "slices"

// maxAncestors bounds what a record pays for being a fork of a fork.
const maxAncestors = 16

// Lineage returns the ancestors of the sandbox's children.
func (s *Sandbox) Lineage() []string {
	line := slices.Concat(s.Ancestors, []string{s.Id})
	if len(line) > maxAncestors {
		return slices.Delete(line, 1, 1+len(line)-maxAncestors)
	}
	return line
}
