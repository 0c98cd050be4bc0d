package spawn

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// maxStringBytes is the longest argument or variable that execve takes, with pages of 4 KiB.
const maxStringBytes = 128<<10 - 1

// A shell reads a long script from descriptor 9. That is the highest which every shell can
// close, and the least likely to be used by a profile. Stdin stays the command's own.
const (
	scriptDescriptor = 9
	closeScript      = "exec 9<&-; "
	// This is the variable in which Bash has the argument of -c. Unlike a file that is
	// sourced, eval keeps what $BASH_SOURCE, return and error messages do under -c.
	readScriptInBash = `IFS= builtin read -r -d '' -u 9 BASH_EXECUTION_STRING && builtin eval "$BASH_EXECUTION_STRING"`
	readScriptInSh   = ". /proc/self/fd/9"
)

// ErrTooLong means that a command has an argument or a variable which no program can be given.
var ErrTooLong = errors.New("a program's arguments and variables can have 128 KiB each, and 2 MiB together; " +
	"pass large data in a file or on stdin")

func isTooLong(text string) bool { return len(text) > maxStringBytes }

// hasLongString reports whether execve would refuse one of cmd's arguments or variables.
func hasLongString(cmd *exec.Cmd) bool {
	return slices.ContainsFunc(cmd.Args, isTooLong) || slices.ContainsFunc(cmd.Environ(), isTooLong)
}

// passLongScript changes a command with a long string, so that its shell reads the script from a
// file. Long variables that the script names are set there, and are not exported, since the shell
// could then start no program. The caller closes the file once cmd has started.
func passLongScript(cmd *exec.Cmd) (*os.File, error) {
	at := scriptIndex(cmd.Args)
	for i, arg := range cmd.Args {
		if i != at && isTooLong(arg) {
			return nil, fmt.Errorf("argument %d has %d bytes: %w", i, len(arg), ErrTooLong)
		}
	}
	text := closeScript
	cmd.Env = cmd.Environ() // without those that a later one overrides
	for _, variable := range cmd.Env {
		if !isTooLong(variable) {
			continue
		}
		name, value, _ := strings.Cut(variable, "=")
		if at < 0 || !expands(cmd.Args[at], name) {
			return nil, fmt.Errorf("the variable %.100s has %d bytes: %w", name, len(value), ErrTooLong)
		}
		text += name + "='" + strings.ReplaceAll(value, "'", `'\''`) + "'; "
	}
	cmd.Env = slices.DeleteFunc(cmd.Env, isTooLong)
	text += cmd.Args[at]
	cmd.Args[at] = readScriptInSh
	if path.Base(cmd.Args[0]) == "bash" {
		cmd.Args[at] = readScriptInBash
		text += "\x00"
	}
	file, err := fileInMemory(text)
	if err != nil {
		return nil, fmt.Errorf("keeping the script: %w", err)
	}
	cmd.ExtraFiles = append(cmd.ExtraFiles, make([]*os.File, scriptDescriptor-3-len(cmd.ExtraFiles))...)
	cmd.ExtraFiles = append(cmd.ExtraFiles, file)
	return file, nil
}

// scriptIndex finds the script in the arguments of a shell, as in "bash -l -c SCRIPT". Otherwise it is -1.
func scriptIndex(args []string) int {
	if !slices.Contains([]string{"bash", "sh", "dash", "ash"}, path.Base(args[0])) {
		return -1
	}
	for i := 2; i < len(args); i++ {
		flags := args[i-1]
		if strings.HasPrefix(flags, "-") && !strings.HasPrefix(flags, "--") && strings.Contains(flags, "c") {
			return i
		}
	}
	return -1
}

// expands reports whether a script has $name, ${name} or ${#name}.
func expands(script, name string) bool {
	isShellsName := regexp.MustCompile(`^[A-Za-z_]\w{0,255}$`).MatchString(name)
	return isShellsName && regexp.MustCompile(`\$(\{#?)?`+name+`\b`).MatchString(script)
}

// fileInMemory needs no disk, and leaves nothing to remove.
func fileInMemory(text string) (*os.File, error) {
	fd, err := unix.MemfdCreate("script", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "script")
	if _, err := file.WriteAt([]byte(text), 0); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}
