package networkpb

import "slices"

// IsWithin reports whether a policy certainly lets a sandbox reach nothing that another denies.
// It compares entries as they are written, and so may be false of one that is narrower.
func (e *Egress) IsWithin(other *Egress) bool {
	if !other.deniesAll() && len(other.GetLists().GetDeny()) == 0 {
		return true
	}
	deniesAsMuch := e.deniesAll() || !other.deniesAll() && isSubset(other.GetLists().GetDeny(), e.GetLists().GetDeny())
	return deniesAsMuch && isSubset(e.GetLists().GetAllow(), other.GetLists().GetAllow())
}

// deniesAll reports whether only what is allowed by name gets out.
func (e *Egress) deniesAll() bool {
	return e.GetOffline() || slices.Contains(e.GetLists().GetDeny(), Everything.String())
}

func isSubset(some, all []string) bool {
	return !slices.ContainsFunc(some, func(entry string) bool { return !slices.Contains(all, entry) })
}
