package telemetry

import (
	"regexp"
	"strings"
)

const redacted = "[redacted]"

var (
	keyPattern = regexp.MustCompile(`(e2b_|skerry_[a-z]+_)[0-9A-Za-z_-]{32,}`)
	// An error of net/http quotes its URL, which may be a signed one, or a proxy's.
	userPattern  = regexp.MustCompile(`://[^\s/"]*@`)
	queryPattern = regexp.MustCompile(`(/[^\s"?]*\?)[^\s"]+`)
)

// Redact takes keys out of a text, and the users and queries out of its URLs. Nothing
// logs those on purpose, but an error may quote what a client or a server has sent.
func Redact(text string) string {
	if strings.Contains(text, "e2b_") || strings.Contains(text, "skerry_") {
		text = keyPattern.ReplaceAllString(text, "${1}"+redacted)
	}
	if strings.IndexByte(text, '@') >= 0 {
		text = userPattern.ReplaceAllLiteralString(text, "://"+redacted+"@")
	}
	if strings.IndexByte(text, '?') >= 0 {
		text = queryPattern.ReplaceAllString(text, "${1}"+redacted)
	}
	return text
}

// clean makes an error's text fit for a span, where bad UTF-8 would spoil a whole batch.
func clean(problem string) string {
	problem = Redact(problem)
	return strings.ToValidUTF8(problem[:min(len(problem), maxProblemBytes)], "?")
}
