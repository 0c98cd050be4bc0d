package builds

import (
	"slices"
	"strings"
	"testing"

	"skerry.dev/skerry/proto/directorypb"
)

// queueOf takes builds' IDs, whose first letter is the tenant's name. "b=a" has joined a.
func queueOf(text string) (tasks []task) {
	for i, word := range strings.Fields(text) {
		id, joins, _ := strings.Cut(word, "=")
		b := &directorypb.Build{Id: id, Joins: joins, Queued: true, CreatedUnixMs: int64(i)}
		tasks = append(tasks, task{&directorypb.OwnTemplate{Tenant: id[:1]}, b})
	}
	return tasks
}

// play ends the oldest running job after each pass, and returns what each pass has admitted.
func play(tasks []task, slots int) string {
	s := turns{last: map[string]uint64{}}
	var passes, running []string
	for len(tasks) > 0 {
		var ids []string
		for _, t := range s.next(tasks, slots) {
			t.build.Queued = false
			ids = append(ids, t.build.Id)
			if !slices.Contains(running, t.job()) {
				running = append(running, t.job())
			}
		}
		passes = append(passes, strings.Join(ids, "+"))
		tasks = slices.DeleteFunc(tasks, func(t task) bool { return t.job() == running[0] })
		running = running[1:]
	}
	return strings.TrimSpace(strings.Join(passes, " "))
}

func TestTenantsTakeTurns(t *testing.T) {
	for _, c := range []struct {
		queue string
		slots int
		want  string
	}{
		{"a1 a2 a3 a4", 2, "a1+a2 a3 a4"},
		{"a1 a2 a3 b1 b2 c1", 1, "a1 b1 c1 a2 b2 a3"},
		{"a1 a2 a3 a4 b1 b2", 2, "a1+b1 a2 b2 a3 a4"},
		{"a1 a2 a3=a1 a4=a1 a5", 1, "a1+a3+a4 a2 a5"},
		{"a2=a1 a3=a1 a4", 1, "a2+a3 a4"},
	} {
		if got := play(queueOf(c.queue), c.slots); got != c.want {
			t.Errorf("%s in %d slots: got %s, want %s", c.queue, c.slots, got, c.want)
		}
	}
}
