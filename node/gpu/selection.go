package gpu

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const all = "all"

var deviceName = regexp.MustCompile(`^(0|[1-9]\d{0,2}|gpu-[0-9a-f-]+)$`)

// A Selection is the GPUs that an operator gives a node: all, or some by their indexes or UUIDs, as
// `nvidia-smi -L` lists them. The zero value is none. It is a pflag.Value.
type Selection struct{ names []string }

// IsOn reports whether it is not none.
func (s Selection) IsOn() bool { return len(s.names) > 0 }

// Type implements pflag.Value.
func (Selection) Type() string { return "LIST" }

func (s Selection) String() string { return strings.Join(s.names, ",") }

// Set implements pflag.Value.
func (s *Selection) Set(text string) error {
	names := strings.Fields(strings.ToLower(strings.ReplaceAll(text, ",", " ")))
	switch {
	case slices.Equal(names, []string{"none"}):
		names = nil
	case slices.Equal(names, []string{all}):
	case slices.ContainsFunc(names, func(name string) bool { return !deviceName.MatchString(name) }):
		return errors.New("give all, none, or a list of the indexes or UUIDs that `nvidia-smi -L` shows")
	}
	s.names = names
	return nil
}

// pick returns the selected ones of a host's devices.
func (s Selection) pick(devices []device) (picked []device, _ error) {
	if slices.Contains(s.names, all) {
		return devices, nil
	}
	missing := slices.Clone(s.names)
	for index, d := range devices {
		isIt := func(name string) bool { return name == strconv.Itoa(index) || strings.EqualFold(name, d.UUID) }
		if slices.ContainsFunc(s.names, isIt) {
			picked = append(picked, d)
		}
		missing = slices.DeleteFunc(missing, isIt)
	}
	if len(missing) > 0 {
		return nil, fmt.Errorf("this host has no GPU %s; give --gpus what `nvidia-smi -L` shows", missing[0])
	}
	return picked, nil
}
