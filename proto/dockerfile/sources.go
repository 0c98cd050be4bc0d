package dockerfile

import (
	"cmp"
	"path"
	"regexp"
	"strings"
)

// WholeContext is the source that has all others in it.
const WholeContext = "."

// CleanSource returns the name under which a source's files are uploaded. As in Docker, ".."
// does not lead out of the context.
func CleanSource(source string) string {
	return cmp.Or(strings.TrimPrefix(path.Clean("/"+source), "/"), WholeContext)
}

// IsPattern reports whether a source has wildcards.
func IsPattern(source string) bool { return strings.ContainsAny(source, "*?[") }

// IsURL reports whether a source of ADD is to be downloaded.
func IsURL(source string) bool {
	return strings.HasPrefix(source, "http://") || strings.HasPrefix(source, "https://")
}

var repository = regexp.MustCompile(`^(git@|git://|ssh://)|^https?://[^#?]*\.git([#?].*)?$`)

// IsRepository reports whether Docker would clone a source of ADD.
func IsRepository(source string) bool { return repository.MatchString(source) }
