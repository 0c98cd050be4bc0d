package command

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"skerry.dev/skerry/proto/e2b/processpb"
)

// firstWord matches a script that starts with a program, and not with an assignment
// or a substitution.
var firstWord = regexp.MustCompile(`^\s*(?:([\w./+-]+)|'([\w./+-]+)')(?:[\s;|&]|$)`)

// programOf names a command for the sandbox's log. Its arguments may hold secrets.
func programOf(config *processpb.Config) string {
	program := path.Base(config.GetCmd())
	args := config.GetArgs()
	isShell := program == "bash" || program == "sh"
	if i := slices.Index(args, "-c"); isShell && i >= 0 && i+1 < len(args) {
		if strings.HasSuffix(args[i+1], `exec "$@"`) && i+3 < len(args) { // the shell only starts it
			program = path.Base(args[i+3])
		} else if match := firstWord.FindStringSubmatch(args[i+1]); match != nil {
			program = path.Base(match[1] + match[2])
		}
	}
	return program[:min(len(program), 64)]
}
