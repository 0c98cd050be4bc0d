// Package buildpb is what passes between a gateway, a node and a guest while a
// template is built, and what a build stores.
package buildpb

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
)

// Format is the version of Settings, Log and Queued that this release writes.
const Format = 1

// The types of steps.
const (
	StepRun     = "RUN"
	StepCopy    = "COPY"
	StepEnv     = "ENV"
	StepArg     = "ARG"
	StepWorkdir = "WORKDIR"
	StepUser    = "USER"
	// StepDockerfile is the only step of a recipe that has a Dockerfile. Release 33eca20 refuses it,
	// and would otherwise build nothing and call that a success.
	StepDockerfile = "DOCKERFILE"
)

// What a log line or a failure belongs to, beside the numbered steps.
const (
	PhaseBase     = "base"
	PhaseFinalize = "finalize"
)

// Levels are those of a log's lines, from the least important.
var Levels = []string{"debug", "info", "warn", "error"}

// Where a node serves gateways. A path ends with a build's ID, or with TENANT/HASH for files.
const (
	Prefix     = "/builds/"
	RecipePath = Prefix + "recipe/"
	LogPath    = Prefix + "log/"
	FilesPath  = Prefix + "files/"
)

// Where a guest serves its node. Clients never reach these.
const (
	// ActionPath takes an Action with its length before it, and streams the output.
	// It ends with FailureTrailer unless it has succeeded.
	ActionPath     = "/skerry/build/action"
	FailureTrailer = "Skerry-Failure"
	// LayerPath gives what has changed since its last call, as an OCI layer. The first gives nothing.
	LayerPath = "/skerry/build/layer"
)

// WhiteoutPrefix starts the name of a layer's entry that removes a file.
const WhiteoutPrefix = ".wh."

// A file's capabilities are in an extended attribute, which a layer has in a PAX record.
const (
	CapabilityAttribute = "security.capability"
	CapabilityRecord    = "SCHILY.xattr." + CapabilityAttribute
)

// MountedName is the file or directory that is mounted, in the archive of a Mount.
const MountedName = "mounted"

// SettingsFile is where an image has its Settings.
const SettingsFile = "/etc/skerry/template.json"

// MaxSettingsBytes leaves room for a sandbox's own variables in a process's environment.
const MaxSettingsBytes = 256 << 10

// ParseSettings reads the contents of SettingsFile.
func ParseSettings(text []byte) (*Settings, error) {
	s := &Settings{}
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(text, s); err != nil {
		return nil, fmt.Errorf("%s: %w", SettingsFile, err)
	}
	if s.Format > Format {
		return nil, fmt.Errorf("%s has format %d, and this release reads up to %d: run a later release",
			SettingsFile, s.Format, Format)
	}
	return s, nil
}

var hashPattern = regexp.MustCompile(`^[A-Za-z0-9_-]{1,128}$`)

// CheckHash checks the name that a client has given to an upload.
func CheckHash(hash string) error {
	if !hashPattern.MatchString(hash) {
		return fmt.Errorf("the hash of files must be 1 to 128 letters, digits, - and _, not %.80q", hash)
	}
	return nil
}

// HasSecrets reports whether the recipe must stay off every disk.
func (r *Recipe) HasSecrets() bool {
	return r.Username != "" || r.Password != "" || len(r.Dockerfile.GetSecrets()) > 0
}

// HasCredentialsFor reports whether the recipe's username and password may be given to a registry.
func (r *Recipe) HasCredentialsFor(host string) bool {
	return r.Username != "" && (r.Dockerfile == nil || r.Dockerfile.Registry == host)
}

// Uploads returns the hashes of all that the recipe needs.
func (r *Recipe) Uploads() []string {
	hashes := append(slices.Collect(maps.Values(r.Dockerfile.GetFiles())), r.Archive)
	for _, step := range r.Steps {
		hashes = append(hashes, step.FilesHash)
	}
	return slices.DeleteFunc(hashes, func(hash string) bool { return hash == "" })
}

// Arg returns "" for an argument that is left out.
func (s *Step) Arg(i int) string {
	if i < len(s.Args) {
		return s.Args[i]
	}
	return ""
}

// Validate checks a step on its own.
func (s *Step) Validate() error {
	takes := func(least, most int, what string) error {
		if len(s.Args) < least || len(s.Args) > most || slices.Contains(s.Args[:least], "") {
			return fmt.Errorf("%s takes %s", s.Type, what)
		}
		return nil
	}
	if slices.ContainsFunc(s.Args, func(arg string) bool { return strings.Contains(arg, "\x00") }) {
		return errors.New("an argument has a NUL in it")
	}
	switch s.Type {
	case StepRun:
		return takes(1, 2, "a command, and perhaps a user")
	case StepWorkdir:
		return takes(1, 1, "one directory")
	case StepUser:
		return takes(1, 1, "one user")
	case StepCopy:
		if mode, err := strconv.ParseUint("0"+s.Arg(3), 8, 32); err != nil || mode > 0o7777 {
			return fmt.Errorf("the mode %.20q is not in octal, from 0 to 7777", s.Arg(3))
		}
		err := takes(2, 4, "a source and a destination, and perhaps an owner and a mode")
		return errors.Join(err, CheckHash(s.FilesHash))
	case StepEnv, StepArg:
		for i := 0; i < len(s.Args); i += 2 {
			if i+1 == len(s.Args) || s.Args[i] == "" || strings.Contains(s.Args[i], "=") {
				return fmt.Errorf("%s takes names and values in turn, and a name cannot be empty or hold '='", s.Type)
			}
		}
		return nil
	}
	return fmt.Errorf("there is no type %.40q; the types are RUN, COPY, ENV, ARG, WORKDIR and USER", s.Type)
}
