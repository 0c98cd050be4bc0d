package cellapi

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"skerry.dev/skerry/proto/api"
)

// MaxContexts does not count the default ones.
const MaxContexts = 32

// LingerVariable says for how long a cell waits for its background work, after its last statement.
const LingerVariable = "SKERRY_LINGER_SECONDS"

const (
	defaultLinger = 3
	maxLinger     = 3600
)

// ErrTooManyContexts refuses one more than MaxContexts.
var ErrTooManyContexts = Refuse(http.StatusTooManyRequests,
	"a sandbox can have %d contexts besides its default ones; delete one first", MaxContexts)

// NoSuchContext refuses a context's ID.
func NoSuchContext(id string) error {
	return Refuse(http.StatusNotFound, "context %.100q was not found; GET /contexts lists those that exist", id)
}

// DefaultContextID names the context of cells that give only their language.
func DefaultContextID(language string) string { return "default-" + language }

// A Context is the JSON that asks for a context, or describes one.
type Context struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	Cwd      string `json:"cwd"`
}

// Execute is the JSON that asks for a cell to be run.
type Execute struct {
	Code      *string           `json:"code"`
	ContextID string            `json:"context_id"`
	Language  string            `json:"language"`
	EnvVars   map[string]string `json:"env_vars"`
	api.CellTools
}

// ReadExecute returns a request's cell, or a refusal.
func ReadExecute(w http.ResponseWriter, r *http.Request) (*Execute, error) {
	body := new(Execute)
	if err := ReadJSON(w, r, body); err != nil {
		return nil, err
	}
	return body, body.check()
}

func (b *Execute) check() error {
	if b.Code == nil {
		return Refuse(http.StatusBadRequest, "code is required")
	}
	if b.ContextID != "" && b.Language != "" {
		return Refuse(http.StatusBadRequest, "give context_id or language, not both")
	}
	for name, value := range b.EnvVars {
		if err := CheckVariable(name, value); err != nil {
			return Refuse(http.StatusBadRequest, "env_vars: %v", err)
		}
	}
	return nil
}

// CheckVariable refuses what no environment can hold.
func CheckVariable(name, value string) error {
	if name == "" || strings.ContainsAny(name, "=\x00") {
		return fmt.Errorf("%.100q is not a valid name for an environment variable", name)
	}
	if strings.ContainsRune(value, 0) {
		return fmt.Errorf("environment variable %.100q contains a NUL character", name)
	}
	return nil
}

// LingerSeconds returns how long the cell may linger.
func (b *Execute) LingerSeconds(sandboxEnv map[string]string) (float64, error) {
	return b.Seconds(Setting{Variable: LingerVariable, Default: defaultLinger, Max: maxLinger}, sandboxEnv)
}

// A Setting is a number of seconds that a variable of the cell, or else of the sandbox, can change.
type Setting struct {
	Variable          string
	Default, Min, Max float64
}

// Seconds returns a setting's value for the cell, or a refusal.
func (b *Execute) Seconds(s Setting, sandboxEnv map[string]string) (float64, error) {
	text := strings.TrimSpace(cmp.Or(b.EnvVars[s.Variable], sandboxEnv[s.Variable]))
	if text == "" {
		return s.Default, nil
	}
	if seconds, err := strconv.ParseFloat(text, 64); err == nil && seconds >= s.Min && seconds <= s.Max {
		return seconds, nil
	}
	return 0, Refuse(http.StatusBadRequest, "%s must be from %v to %v, and is %.100q", s.Variable, s.Min, s.Max, text)
}
