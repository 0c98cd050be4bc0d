// Package openssh points OpenSSH's client at a sandbox, without its user's keys or configuration.
package openssh

import (
	"errors"
	"fmt"
	"strings"
)

// takesValue has the letters of those of ssh's options that do.
const takesValue = "BbcDEeFIiJLlmOoPpQRSWw"

// An Invocation is a command line of ssh.
type Invocation struct {
	// Options are ssh's own, and Flags the long ones, which are ours.
	Options, Flags []string
	User, Host     string
	Command        []string
}

// ErrNoHost is returned with all that came before the missing host.
var ErrNoHost = errors.New("name a sandbox, as ID or USER@ID")

// Parse reads a command line as ssh does: options may also follow the host, until the command begins.
// flagTakesValue says so of a long flag's name.
func Parse(args []string, flagTakesValue func(name string) bool) (Invocation, error) {
	var in Invocation
	for optionsEnded := false; len(args) > 0; {
		arg, count := args[0], 1
		var list *[]string
		switch {
		case arg == "--" && !optionsEnded:
			optionsEnded = true
		case optionsEnded || !strings.HasPrefix(arg, "-") || arg == "-":
			if in.Host != "" {
				in.Command = args
				return in, nil
			}
			at := strings.LastIndex(arg, "@")
			in.User, in.Host = arg[:max(at, 0)], arg[at+1:]
			if in.Host == "" {
				return in, ErrNoHost
			}
		case strings.HasPrefix(arg, "--") || arg == "-h":
			list = &in.Flags
			if flagTakesValue(arg[2:]) {
				count = 2
			}
		default:
			list = &in.Options
			if strings.IndexAny(arg, takesValue) == len(arg)-1 {
				count = 2
			}
		}
		if count > len(args) {
			return in, fmt.Errorf("%.40s needs a value", arg)
		}
		if list != nil {
			*list = append(*list, args[:count]...)
		}
		args = args[count:]
	}
	if in.Host == "" {
		return in, ErrNoHost
	}
	return in, nil
}
