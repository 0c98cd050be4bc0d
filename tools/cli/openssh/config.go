package openssh

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strings"

	"skerry.dev/skerry/tools/cli/sshserver"
)

// Suffix ends the host names that stand for sandboxes.
const Suffix = ".skerry"

var (
	// plainWord means the same to a shell and to ssh_config as it does to us.
	plainWord = regexp.MustCompile(`^[\w./:+-]+$`)
	plainHost = regexp.MustCompile(`^\w[\w.-]*$`)
)

// A Proxy is the command line that serves SSH for the sandbox which is put after it.
type Proxy []string

// settings are what ssh needs for a sandbox, each with its value. It checks no host key, since it
// speaks only to its own child, and that checks the gateway's certificate.
func (p Proxy) settings(sandbox string) []string {
	var words []string
	for _, word := range p {
		words = append(words, quote(word))
	}
	return []string{
		"ProxyCommand " + strings.Join(words, " ") + " " + sandbox,
		"User " + sshserver.DefaultUser,
		"StrictHostKeyChecking no",
		"UserKnownHostsFile " + os.DevNull,
		"LogLevel ERROR",
	}
}

// quote makes a word of a ProxyCommand, in which ssh expands percent signs before a shell reads it.
func quote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	word = strings.ReplaceAll(word, "%", "%%")
	if runtime.GOOS == "windows" {
		return `"` + word + `"`
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// Config returns a block of ssh_config for these sandboxes, or for all if none is named.
func (p Proxy) Config(sandboxes []string) (string, error) {
	hosts := "*" + Suffix
	if len(sandboxes) > 0 {
		var names []string
		for _, sandbox := range sandboxes {
			if !plainHost.MatchString(sandbox) {
				return "", fmt.Errorf("%.80q cannot be a host's name; give the sandbox's ID", sandbox)
			}
			names = append(names, sandbox, sandbox+Suffix)
		}
		hosts = strings.Join(names, " ")
	}
	// %n is the host as it was typed, which %h would turn into lower case.
	return "Host " + hosts + "\n    " + strings.Join(p.settings("%n"), "\n    ") + "\n", nil
}

// Args returns ssh's arguments for an invocation whose sandbox has this ID. The first value of a
// setting counts, so the user's come before ours.
func (p Proxy) Args(in Invocation, id string) []string {
	args := append([]string{"-F", "none"}, in.Options...)
	if in.User != "" {
		args = append(args, "-l", in.User)
	}
	for _, setting := range p.settings(quote(id)) {
		args = append(args, "-o", setting)
	}
	args = append(args, "--", id)
	return append(args, in.Command...)
}
