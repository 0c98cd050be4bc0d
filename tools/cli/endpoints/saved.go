package endpoints

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const formatVersion = 1

var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// Saved is the user's file of endpoints.
type Saved struct {
	Version int `json:"version"`
	// Current names the one in use, or is empty.
	Current   string     `json:"current,omitempty"`
	Endpoints []Endpoint `json:"endpoints"`
}

func filePath() (string, error) {
	dir, err := os.UserConfigDir()
	return filepath.Join(dir, "skerry", "endpoints.json"), err
}

// Load takes a missing file for an empty one.
func Load() (*Saved, error) {
	path, err := filePath()
	if err != nil { // a user with no home has saved nothing
		return &Saved{Version: formatVersion}, nil
	}
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return &Saved{Version: formatVersion}, nil
	}
	if err != nil {
		return nil, err
	}
	saved := new(Saved)
	switch err := json.Unmarshal(text, saved); {
	case saved.Version > formatVersion:
		return nil, fmt.Errorf("%s has version %d, and this skerry knows %d: upgrade it to a later release",
			path, saved.Version, formatVersion)
	case err != nil:
		return nil, fmt.Errorf("%s is damaged (%w); mend or remove it", path, err)
	case saved.Version != formatVersion:
		return nil, fmt.Errorf("%s has no version; mend or remove it", path)
	}
	return saved, nil
}

// Update saves what change leaves, unless that fails. Processes take turns.
func Update(change func(*Saved) error) (*Saved, error) {
	path, err := filePath()
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	locked, err := lock(filepath.Dir(path))
	if err != nil {
		return nil, fmt.Errorf("locking %s: %w", filepath.Dir(path), err)
	}
	defer locked.Close()
	saved, err := Load()
	if err != nil {
		return nil, err
	}
	if err := change(saved); err != nil {
		return nil, err
	}
	return saved, saved.write(path)
}

// write replaces the file whole, with one that only its owner can read even if the old one's mode was loosened.
func (s *Saved) write(path string) error {
	text, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".endpoints-") // its mode is 0600
	if err != nil {
		return err
	}
	defer os.Remove(file.Name()) // nothing is left after a success
	_, err = file.Write(append(text, '\n'))
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

func (s *Saved) index(name string) int {
	return slices.IndexFunc(s.Endpoints, func(e Endpoint) bool { return e.Name == name })
}

// Find returns the endpoint of that name.
func (s *Saved) Find(name string) (Endpoint, error) {
	i := s.index(name)
	if i < 0 {
		return Endpoint{}, fmt.Errorf("no endpoint is saved as %.80q; see `skerry endpoint list`", name)
	}
	return s.Endpoints[i], nil
}

// Add puts the first endpoint in use.
func (s *Saved) Add(e Endpoint, replace bool) error {
	switch i := s.index(e.Name); {
	case !namePattern.MatchString(e.Name):
		return fmt.Errorf("%.80q cannot name an endpoint; use up to 63 letters, digits, dots, dashes and underscores", e.Name)
	case e.APIKey == "" && e.AdminKey == "":
		return errors.New("an endpoint needs an API key or an admin key; an operator makes one with `skerry keys create`")
	case strings.ContainsFunc(e.APIKey+e.AdminKey, func(r rune) bool { return r <= ' ' || r > '~' }):
		return errors.New("a key has only printable ASCII, and no spaces; copy it again")
	case i >= 0 && !replace:
		return fmt.Errorf("an endpoint is saved as %s already; choose another name, or pass --replace", e.Name)
	case i >= 0:
		s.Endpoints[i] = e
	default:
		s.Endpoints = append(s.Endpoints, e)
		if len(s.Endpoints) == 1 {
			s.Current = e.Name
		}
	}
	return nil
}

// Use makes an endpoint the current one.
func (s *Saved) Use(name string) error {
	_, err := s.Find(name)
	if err == nil {
		s.Current = name
	}
	return err
}

// Remove leaves none in use if it removes the current one: commands must not
// move on to another deployment by themselves.
func (s *Saved) Remove(name string) error {
	if _, err := s.Find(name); err != nil {
		return err
	}
	if s.Current == name {
		s.Current = ""
	}
	i := s.index(name)
	s.Endpoints = slices.Delete(s.Endpoints, i, i+1)
	return nil
}
