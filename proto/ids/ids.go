// Package ids makes and checks the names that cross process boundaries.
package ids

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"regexp"
	"strings"
)

const (
	// randomLength characters of base32 carry 100 bits.
	randomLength    = 20
	maxRegionLength = 16
	markLength      = 5
)

var (
	regionPattern = regexp.MustCompile(`^[a-z][a-z0-9]{0,15}$`)
	namePattern   = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,62}$`)
)

// Random returns a string of lower-case letters and digits that will not repeat.
func Random() string { return strings.ToLower(rand.Text()[:randomLength]) }

// NewSandbox returns a sandbox ID. It starts with the name of its birth region,
// so that any gateway finds the sandbox without shared state.
func NewSandbox(region string) string { return region + Random() }

// NewMarked is NewSandbox, but the ID's last characters show that it was made under a mark,
// which may be empty. That leaves it 75 random bits.
func NewMarked(region string, mark []byte) string {
	id := NewSandbox(region)
	if len(mark) == 0 {
		return id
	}
	start := id[:len(id)-markLength]
	return start + markOf(start, mark)
}

// HasMark reports whether NewMarked could have made the ID with that mark. One in 33 million other
// IDs passes too.
func HasMark(id string, mark []byte) bool {
	cut := len(id) - markLength
	return len(mark) > 0 && cut > 0 && id[cut:] == markOf(id[:cut], mark)
}

func markOf(start string, mark []byte) string {
	sum := sha256.Sum256(append([]byte(start), mark...))
	return strings.ToLower(base32.StdEncoding.EncodeToString(sum[:markLength])[:markLength])
}

// IsSandbox reports whether id has the form of a sandbox's ID. Every request calls it, so it
// avoids a regular expression.
func IsSandbox(id string) bool {
	region := len(id) - randomLength
	if region < 1 || region > maxRegionLength {
		return false
	}
	for i, c := range []byte(id) {
		var isValid bool
		switch {
		case 'a' <= c && c <= 'z':
			isValid = true
		case i >= region: // base32
			isValid = '2' <= c && c <= '7'
		case i > 0:
			isValid = '0' <= c && c <= '9'
		}
		if !isValid {
			return false
		}
	}
	return true
}

// BirthRegion returns the region that a sandbox ID names, or false if id is not one.
func BirthRegion(id string) (string, bool) {
	if !IsSandbox(id) {
		return "", false
	}
	return id[:len(id)-randomLength], true
}

// CheckRegion checks the name of a region. It has no hyphens because it is part
// of sandbox IDs, which clients expect to be letters and digits.
func CheckRegion(name string) error {
	if !regionPattern.MatchString(name) {
		return fmt.Errorf("region name %.80q must be 1 to 16 lower-case letters and digits, starting with a letter", name)
	}
	return nil
}

// CheckName checks the name of a process, tenant or template. Such names are
// safe in paths, NATS subjects and host names. kind is for the error.
func CheckName(kind, name string) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf("%s name %.80q must be 1 to 63 lower-case letters, digits and hyphens, "+
			"not starting with a hyphen", kind, name)
	}
	return nil
}
