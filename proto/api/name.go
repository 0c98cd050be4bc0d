package api

import (
	"fmt"
	"regexp"
)

// sandboxName fits in one label of a host name, after a port and a hyphen.
var sandboxName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,56}$`)

// CheckName checks that text has the form of a sandbox's name. An ID has that form too.
func CheckName(text string) error {
	if !sandboxName.MatchString(text) {
		return fmt.Errorf("a sandbox's name is 1 to 57 letters, digits, hyphens and underscores, "+
			"and starts with a letter or digit; %.80q is not one", text)
	}
	return nil
}
