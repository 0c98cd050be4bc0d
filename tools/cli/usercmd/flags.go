package usercmd

import (
	"errors"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
)

// pairsFlag gathers KEY=VALUE. Unlike pflag's own, it leaves commas and quotes alone.
type pairsFlag map[string]string

func (f pairsFlag) Type() string { return "KEY=VALUE" }

func (f pairsFlag) String() string { return "" }

func (f pairsFlag) Set(text string) error {
	key, value, ok := strings.Cut(text, "=")
	if !ok || key == "" {
		return errors.New("it must be like KEY=VALUE")
	}
	f[key] = value
	return nil
}

const envUsage = "set a variable; a bare NAME passes on this shell's (repeatable)"

// envFlag is pairsFlag, and also takes a name alone, which keeps a secret out of the list of processes.
type envFlag map[string]string

func (f envFlag) Type() string { return "NAME=VALUE" }

func (f envFlag) String() string { return "" }

func (f envFlag) Set(text string) error {
	if strings.Contains(text, "=") {
		return pairsFlag(f).Set(text)
	}
	value, ok := os.LookupEnv(text)
	if !ok {
		return errors.New("this shell has no such variable; give NAME=VALUE")
	}
	f[text] = value
	return nil
}

// lifeFlag is how long a sandbox lives, which the API counts in seconds.
type lifeFlag time.Duration

func (f *lifeFlag) Type() string { return "duration" }

func (f *lifeFlag) String() string { return time.Duration(*f).String() }

func (f *lifeFlag) Set(text string) error {
	life, err := time.ParseDuration(text)
	if err != nil || life < time.Second {
		return errors.New("it must be at least a second, such as 90s, 10m or 2h")
	}
	*f = lifeFlag(life)
	return nil
}

func timeoutFlag(cmd *cobra.Command, usage string) *time.Duration {
	timeout := new(defaultLife)
	cmd.Flags().Var((*lifeFlag)(timeout), "timeout", usage)
	return timeout
}

func deadlineFlag(cmd *cobra.Command, timeout *time.Duration) {
	cmd.Flags().Var((*lifeFlag)(timeout), "timeout", "kill it after this long, with exit code 124 (default: never)")
	cmd.Flags().Lookup("timeout").DefValue = "0"
}

func userFlag(cmd *cobra.Command) *string {
	return cmd.Flags().StringP("user", "u", "", "act as this `USER` of the sandbox, such as root")
}

// mountsFlag gathers NAME:PATH.
type mountsFlag []api.VolumeMount

func (f *mountsFlag) Type() string { return "NAME:PATH" }

func (f *mountsFlag) String() string { return "" }

func (f *mountsFlag) Set(text string) error {
	name, path, ok := strings.Cut(text, ":")
	if !ok {
		return errors.New("it must be like NAME:/PATH")
	}
	*f = append(*f, api.VolumeMount{Name: name, Path: path})
	return nil
}
