// Package jupyter finds installed Jupyter kernels, and is a client of one.
package jupyter

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

const (
	maxSpecs     = 256
	maxSpecBytes = 64 << 10
)

// A Spec is an installed kernel's kernel.json.
type Spec struct {
	Argv          []string          `json:"argv"`
	Language      string            `json:"language"` // in lower case
	Env           map[string]string `json:"env"`
	InterruptMode string            `json:"interrupt_mode"`

	Name string `json:"-"` // in lower case
	Dir  string `json:"-"`
	Err  error  `json:"-"` // why it cannot be used
}

// FindSpecs returns the kernels that Jupyter would find with the given
// variables, were it installed beside any of programDirs. The first of a name counts.
func FindSpecs(getenv func(string) string, programDirs []string) (specs []Spec) {
	dataDirs := filepath.SplitList(getenv("JUPYTER_PATH"))
	userData := cmp.Or(getenv("XDG_DATA_HOME"), getenv("HOME")+"/.local/share")
	dataDirs = append(dataDirs, cmp.Or(getenv("JUPYTER_DATA_DIR"), userData+"/jupyter"))
	for _, dir := range programDirs {
		dataDirs = append(dataDirs, filepath.Join(dir, "../share/jupyter"))
	}
	for _, dir := range dataDirs {
		dir = filepath.Join(dir, "kernels")
		entries, _ := os.ReadDir(dir) // most do not exist
		for _, entry := range entries {
			spec := Spec{Name: strings.ToLower(entry.Name()), Dir: filepath.Join(dir, entry.Name())}
			if len(specs) == maxSpecs || slices.ContainsFunc(specs, func(s Spec) bool { return s.Name == spec.Name }) {
				continue
			}
			spec.Err = spec.Load()
			if !errors.Is(spec.Err, os.ErrNotExist) && !errors.Is(spec.Err, syscall.ENOTDIR) {
				specs = append(specs, spec)
			}
		}
	}
	return specs
}

// Load reads the kernel.json in s.Dir.
func (s *Spec) Load() error {
	*s = Spec{Name: s.Name, Dir: s.Dir}
	path := filepath.Join(s.Dir, "kernel.json")
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := json.NewDecoder(io.LimitReader(file, maxSpecBytes)).Decode(s); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if len(s.Argv) == 0 {
		return fmt.Errorf("%s has no argv", path)
	}
	s.Language = strings.ToLower(s.Language)
	return nil
}

// Prefix is the installation that the kernel belongs to, if it lies in one's
// share/jupyter/kernels.
func (s *Spec) Prefix() (string, bool) {
	return strings.CutSuffix(filepath.Dir(s.Dir), "/share/jupyter/kernels")
}

// Command returns Argv with its placeholders filled in.
func (s *Spec) Command(connectionFile string) []string {
	prefix, _ := s.Prefix()
	fill := strings.NewReplacer("{connection_file}", connectionFile, "{resource_dir}", s.Dir, "{prefix}", prefix)
	argv := make([]string, len(s.Argv))
	for i, arg := range s.Argv {
		argv[i] = fill.Replace(arg)
	}
	return argv
}

// Environ returns Env as NAME=value, with references to variables filled in.
func (s *Spec) Environ(getenv func(string) string) (pairs []string) {
	for name, value := range s.Env {
		pairs = append(pairs, name+"="+os.Expand(value, getenv))
	}
	return pairs
}
