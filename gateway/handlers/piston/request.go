package piston

import (
	"encoding/json"

	"skerry.dev/skerry/proto/api"
)

// A request is a job's body. Its lists are bounded as they are read, since megabytes of
// empty entries would take many times their size in memory.
type request struct {
	api.PistonJob
	Files boundedList[api.PistonFile] `json:"files"`
	Args  boundedList[string]         `json:"args"`
}

func (r *request) job() *api.PistonJob {
	job := r.PistonJob
	job.Files = r.Files
	job.Args = r.Args
	return &job
}

const maxEntries = max(maxFiles, maxArgs)

// A boundedList that was too long has only enough empty entries for readJob to refuse it.
type boundedList[T any] []T

func (l *boundedList[T]) UnmarshalJSON(text []byte) error {
	var first [maxEntries + 1]json.RawMessage // an array discards what it has no room for
	if err := json.Unmarshal(text, &first); err != nil {
		return err
	}
	if first[maxEntries] != nil {
		*l = make([]T, maxEntries+1)
		return nil
	}
	return json.Unmarshal(text, (*[]T)(l))
}
