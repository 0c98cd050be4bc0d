package mask

import (
	"regexp"
	"strings"
)

var (
	secretName = regexp.MustCompile(`(?i)key|token|secret|pass|_pwd?$|auth|credential|private|cookie|(^|_)pin$`)
	// settingName matches the variables by which systems and tools are set up.
	settingName = regexp.MustCompile(`^(\w*PATH|HOME|PWD|USER|LOGNAME|SHELL|EDITOR|PAGER|TZ|LANG|LANGUAGE|LC_\w+|` +
		`TERM|COLORTERM|DEBIAN_FRONTEND)$`)
	ordinaryValue = regexp.MustCompile(`^(?:(?i:true|false|none|null|auto|default|enabled|disabled|` +
		`production|development|localhost)|127\.0\.0\.1|\d{1,5}|` +
		`/(?:app|bin|data|dev|etc|home|mnt|opt|root|run|srv|tmp|usr|var|workspace)(?:/[\w./-]*)?)$`)
)

// InVariables returns the values that may be secrets. Masking every value would make a timeline
// unreadable as soon as someone sets DEBUG=1.
func InVariables(variables map[string]string) (secrets []string) {
	for name, value := range variables {
		value = strings.TrimSpace(value)
		switch {
		case len(value) < minSecret || ordinaryValue.MatchString(value):
		case secretName.MatchString(name), len(value) >= minUnlikely && !settingName.MatchString(name):
			secrets = append(secrets, value)
		}
	}
	return secrets
}
