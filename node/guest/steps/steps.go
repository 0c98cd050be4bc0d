// Package steps carries out the steps of a template's build inside its sandbox, and
// hands over what they have changed.
package steps

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"

	"skerry.dev/skerry/node/guest/account"
	"skerry.dev/skerry/node/guest/spawn"
	"skerry.dev/skerry/proto/buildpb"
)

// lastOutput is how long a command's pipe is read once all that it started has been killed.
const lastOutput = 5 * time.Second

// A Service serves buildpb.ActionPath.
type Service struct {
	Accounts *account.Database
	Spawner  *spawn.Spawner
}

func (s Service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	reply(w, func() error {
		body := bufio.NewReader(r.Body)
		action := &buildpb.Action{}
		defer io.Copy(io.Discard, body) //nolint:errcheck // unread, it would cost the node the answer
		if err := protodelim.UnmarshalFrom(body, action); err != nil {
			return err
		}
		return s.act(r.Context(), action, body, w)
	})
}

// reply tells of a failure after whatever the work has written.
func reply(w http.ResponseWriter, work func() error) {
	w.Header().Set("Trailer", buildpb.FailureTrailer)
	err := work()
	_, _ = w.Write(nil)
	if err != nil {
		w.Header().Set(buildpb.FailureTrailer, strconv.Quote(fmt.Sprintf("%.300s", err)))
	}
}

func (s Service) act(ctx context.Context, action *buildpb.Action, files io.Reader, w http.ResponseWriter) error {
	switch kind := action.Kind.(type) {
	case *buildpb.Action_MakeUser:
		return account.Add(ownRoot{}, action.User)
	case *buildpb.Action_Fill:
		return withSlots(func() error { return fill(slotOf(int(kind.Fill)), files) })
	case *buildpb.Action_Drain:
		return withSlots(func() error { return drain(slotOf(int(kind.Drain)), w) })
	case *buildpb.Action_Command:
		_, _ = io.Copy(io.Discard, files) // only then is a node that leaves noticed
		return s.runCommand(ctx, action, w)
	}
	user, err := s.Accounts.Lookup(action.User)
	if err != nil {
		return err
	}
	dir := user.Resolve(action.Workdir)
	switch kind := action.Kind.(type) {
	case *buildpb.Action_MakeWorkdir:
		return makeDirectories(dir, owner{int(user.UID), int(user.GID)})
	case *buildpb.Action_Copy:
		return s.copy(kind.Copy, user, dir, files)
	case *buildpb.Action_Run:
		_, _ = io.Copy(io.Discard, files)
		return s.run(ctx, action, user, dir, w)
	}
	return errors.New("this sandbox's daemon does not know the action")
}

// run runs an SDK's step, or a ready command. A text is for a login shell, as the SDKs' commands are.
func (s Service) run(
	ctx context.Context, action *buildpb.Action, user account.User, dir string, w http.ResponseWriter,
) error {
	if !(ownRoot{}).Exists(dir) {
		if action.Workdir != "" {
			return fmt.Errorf("the working directory %s does not exist", dir)
		}
		dir = "/" // some users have no home
	}
	cmd := &exec.Cmd{
		Args: action.RunArgs, Dir: dir, Env: user.Environ(),
		SysProcAttr: &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user.UID, Gid: user.GID, Groups: user.Groups}},
	}
	for name, value := range action.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	if len(cmd.Args) == 0 {
		shell := "/bin/bash"
		if !(ownRoot{}).Exists(shell) {
			shell = "/bin/sh"
		}
		if !(ownRoot{}).Exists(shell) {
			return errors.New("the image has neither /bin/bash nor /bin/sh to run it with")
		}
		cmd.Args = []string{shell, "-l", "-c", action.GetRun()}
	}
	return follow(ctx, s.Spawner.Start, cmd, w)
}

// follow streams a command's output. It then ends all that the command has started, as a step
// that is taken from the cache would have left nothing running either.
func follow(
	ctx context.Context, start func(*exec.Cmd) (*spawn.Process, error), cmd *exec.Cmd, w http.ResponseWriter,
) error {
	if err := findProgram(cmd); err != nil {
		return err
	}
	output, input, err := os.Pipe()
	if err != nil {
		return err
	}
	defer output.Close()
	cmd.Stdout, cmd.Stderr = input, input
	user := cmd.SysProcAttr.Credential
	_ = input.Chown(int(user.Uid), int(user.Gid)) // for those who open /dev/stdout
	process, err := start(cmd)
	input.Close()
	if err != nil {
		return fmt.Errorf("the program does not start, as when it is for another CPU or lacks its libraries: %w", err)
	}
	defer context.AfterFunc(ctx, process.KillTree)()
	go func() {
		process.Wait()
		process.KillTree()
		_ = output.SetReadDeadline(time.Now().Add(lastOutput))
	}()
	// An error is the node's leaving, which ends ctx.
	_ = http.NewResponseController(w).Flush()
	_, _ = io.Copy(flushing{w}, output)

	switch status := process.Wait(); {
	case status == 0:
		return nil
	case process.Shortage() != "":
		return errors.New(process.Shortage())
	case status.Signaled():
		return fmt.Errorf("it was ended by the signal %q", status.Signal())
	default:
		return fmt.Errorf("exit status %d", status.ExitStatus())
	}
}

type flushing struct{ w http.ResponseWriter }

func (f flushing) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	return n, errors.Join(err, http.NewResponseController(f.w).Flush())
}

type owner struct{ uid, gid int }

// makeDirectories gives those that it makes to an owner.
func makeDirectories(dir string, o owner) error {
	if info, err := os.Stat(dir); err == nil && info.IsDir() {
		return nil
	}
	if err := makeDirectories(filepath.Dir(dir), o); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	return os.Chown(dir, o.uid, o.gid)
}

// ownRoot implements account.Root.
type ownRoot struct{}

func (ownRoot) Exists(name string) bool {
	_, err := os.Stat(name)
	return err == nil
}

func (ownRoot) Files(dir string) (names []string) {
	entries, _ := os.ReadDir(dir) // there may be none
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func (ownRoot) Read(name string) ([]byte, error) {
	if info, err := os.Stat(name); err == nil && (!info.Mode().IsRegular() || info.Size() > account.MaxTableSize) {
		return nil, fmt.Errorf("%s is not a small, regular file", name)
	}
	return os.ReadFile(name)
}

func (r ownRoot) Write(name string, data []byte, mode, uid, gid uint32) error {
	if r.Exists(name) { // it keeps its owner and its mode
		return os.WriteFile(name, data, 0)
	}
	return errors.Join(os.WriteFile(name, data, os.FileMode(mode)), os.Chown(name, int(uid), int(gid)))
}

func (ownRoot) Mkdir(name string, uid, gid uint32) error {
	return errors.Join(os.MkdirAll(name, 0o755), os.Chown(name, int(uid), int(gid)))
}
