package builds

import (
	"cmp"
	"slices"

	"skerry.dev/skerry/proto/directorypb"
)

// A task is a build that has its recipe, with its template.
type task struct {
	template *directorypb.OwnTemplate
	build    *directorypb.Build
}

// job names the work that identical builds share. They take one slot together.
func (t task) job() string { return cmp.Or(t.build.Joins, t.build.Id) }

// turns shares nodes' slots between tenants. The queue itself is in the directory, so a new leader
// loses only the order of turns.
type turns struct {
	count uint64
	last  map[string]uint64 // count, when each tenant last had one
}

// next takes one node's builds, and returns the queued ones that may run now. A free slot goes to
// the tenant that has the fewest, then to the one whose last turn is longest ago, and there to the
// oldest build.
func (s *turns) next(tasks []task, slots int) (admitted []task) {
	running := map[string]bool{} // by job
	held := map[string]int{}     // slots, by tenant
	take := func(t task) {
		if !running[t.job()] {
			running[t.job()] = true
			held[t.template.Tenant]++
		}
	}
	var queued []task
	for _, t := range tasks {
		if t.build.Queued {
			queued = append(queued, t)
		} else {
			take(t)
		}
	}
	isRunning := func(t task) bool { return running[t.job()] }
	for waiting := slices.Clone(queued); len(running) < slots; {
		waiting = slices.DeleteFunc(waiting, isRunning)
		if len(waiting) == 0 {
			break
		}
		first := slices.MinFunc(waiting, func(a, b task) int {
			return cmp.Or(
				cmp.Compare(held[a.template.Tenant], held[b.template.Tenant]),
				cmp.Compare(s.last[a.template.Tenant], s.last[b.template.Tenant]),
				cmp.Compare(a.build.CreatedUnixMs, b.build.CreatedUnixMs),
				cmp.Compare(a.build.Id, b.build.Id))
		})
		take(first)
		s.count++
		s.last[first.template.Tenant] = s.count
	}
	return slices.DeleteFunc(queued, func(t task) bool { return !isRunning(t) })
}
