package guestpb

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"skerry.dev/skerry/proto/e2b/processpb"
)

// Bounds of one Collect.
const (
	// MaxEdits is the most that are sent. The rest are counted.
	MaxEdits = 20_000
	// MaxFileBytes is the size of the largest file whose contents are sent.
	MaxFileBytes = 1 << 20
	// MaxContentBytes bounds all the contents together.
	MaxContentBytes = 16 << 20
)

// These bound the secrets that a guest keeps for later copies to mask.
const (
	MaxSecrets     = 1024
	maxSecretBytes = 1 << 20
)

// LatestSecrets returns the last of secrets that are within the bounds, each once.
func LatestSecrets(secrets []string) (latest []string) {
	seen := map[string]bool{}
	size := 0
	for _, secret := range slices.Backward(secrets) {
		if !seen[secret] && len(latest) < MaxSecrets && size+len(secret) <= maxSecretBytes {
			seen[secret] = true
			size += len(secret)
			latest = append(latest, secret)
		}
	}
	slices.Reverse(latest)
	return latest
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// CommandLine returns a command as its user wrote it. The SDKs give that to a shell.
func CommandLine(config *processpb.Config) string {
	args := config.GetArgs()
	program := path.Base(config.GetCmd())
	if n := len(args); n > 0 && (program == "bash" || program == "sh") {
		if flags := args[:n-1]; slices.Equal(flags, []string{"-l", "-c"}) || slices.Equal(flags, []string{"-c"}) {
			return args[n-1]
		}
	}
	words := append([]string{config.GetCmd()}, args...)
	for i, word := range words {
		if !plainWord.MatchString(word) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}

// IsInGit reports whether a path is one of git's own, which git refuses to find in a patch.
func IsInGit(path string) bool {
	for name := range strings.SplitSeq(path, "/") {
		if strings.EqualFold(name, ".git") {
			return true
		}
	}
	return false
}
