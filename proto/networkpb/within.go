package networkpb

import "slices"

// IsWithin reports whether a policy certainly lets a sandbox reach nothing that another denies.
// It compares entries as they are written, and so may be false of one that is narrower.
func (e *Egress) IsWithin(other *Egress) bool {
	own, others := e.GetLists(), other.GetLists()
	switch {
	case !other.GetOffline() && len(others.GetAllow()) == 0 && len(others.GetDeny()) == 0:
		return true
	case e.reachesOnlyAllowed():
		return isSubset(own.GetAllow(), others.GetAllow())
	default:
		sameLists := slices.Equal(own.GetAllow(), others.GetAllow()) && slices.Equal(own.GetDeny(), others.GetDeny())
		return sameLists && !other.GetOffline()
	}
}

func (e *Egress) reachesOnlyAllowed() bool {
	allow, deny := e.GetLists().GetAllow(), e.GetLists().GetDeny()
	onlyAllows := len(allow) > 0 && len(deny) == 0
	return e.GetOffline() || onlyAllows || slices.Contains(deny, Everything.String())
}

func isSubset(some, all []string) bool {
	return !slices.ContainsFunc(some, func(entry string) bool { return !slices.Contains(all, entry) })
}
