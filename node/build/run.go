package build

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"skerry.dev/skerry/node/build/copier"
	"skerry.dev/skerry/node/rootfs"
	"skerry.dev/skerry/proto/buildpb"
)

// scriptsDir is where Docker shows a here-document that is a program.
const scriptsDir = "/dev/pipes"

// A runStep is a Dockerfile's RUN.
type runStep struct {
	*reading
	// action has no secret in it, since the cache's key is made of it.
	action *buildpb.Action
	mounts []*runMount
	// secretEnv has the IDs of secrets, by the variables that get them.
	secretEnv map[string]string
}

// A runMount is a mount, with where its contents come from.
type runMount struct {
	*buildpb.Mount
	// files is nil unless it has to be filled.
	files *copier.Copy
	// cacheKey is set if it keeps its files for later steps and builds, and secret if it is that file.
	cacheKey, secret string
}

func (d *dockerBuild) runCommand(s *dockerStage, run *instructions.RunCommand, shown string) error {
	user, err := d.currentUser(s)
	if err != nil {
		return err
	}
	command := &buildpb.Command{
		Uid: uint32(user.Uid), Gid: uint32(user.Gid), Groups: []uint32{uint32(user.Gid)},
		Offline: instructions.GetNetwork(run) == instructions.NetworkNone,
	}
	for _, group := range user.Sgids {
		command.Groups = append(command.Groups, uint32(group))
	}
	env := map[string]string{"HOME": user.Home}
	maps.Copy(env, s.scope.Environ())
	r := &runStep{
		reading:   d.newReading(),
		action:    &buildpb.Action{Workdir: s.workdir(), Env: env, Kind: &buildpb.Action_Command{Command: command}},
		secretEnv: map[string]string{},
	}
	defer r.close()
	command.Args = s.argsOf(r.inlineDocuments(run.ShellDependantCmdLine))
	if len(command.Args) == 0 {
		return errors.New("it needs a command")
	}
	for _, mount := range instructions.GetMounts(run) {
		if err := r.addMount(s, mount); err != nil {
			return fmt.Errorf("--mount=type=%s: %w", mount.Type, err)
		}
	}
	slices.SortStableFunc(r.mounts, func(a, b *runMount) int { return strings.Compare(a.Target, b.Target) })
	for _, mount := range r.mounts {
		command.Mounts = append(command.Mounts, mount.Mount)
	}
	inputs, err := r.inputs()
	if err != nil {
		return err
	}
	return d.job.changeInSandbox(shown, inputs, r.act)
}

// inlineDocuments returns a command that has its here-documents in it.
func (r *runStep) inlineDocuments(line instructions.ShellDependantCmdLine) instructions.ShellDependantCmdLine {
	if len(line.Files) == 0 {
		return line
	}
	script := strings.Join(line.CmdLine, " ")
	if parser.MustParseHeredoc(script) == nil {
		for _, document := range line.Files {
			script += "\n" + document.Data + document.Name
		}
		return instructions.ShellDependantCmdLine{CmdLine: []string{script}, PrependShell: true}
	}
	document := line.Files[0] // it is the whole command
	script = document.Data
	if document.Chomp {
		script = parser.ChompHeredocContent(script)
	}
	if strings.HasPrefix(script, "#!") {
		file := &buildpb.Mount_File{Contents: []byte(script), Mode: 0o755}
		script = path.Join(scriptsDir, path.Base(document.Name))
		r.mounts = append(r.mounts, &runMount{Mount: &buildpb.Mount{Target: script, ReadOnly: true, File: file}})
	}
	return instructions.ShellDependantCmdLine{CmdLine: []string{script}, PrependShell: true}
}

func (r *runStep) addMount(s *dockerStage, spec *instructions.Mount) (err error) {
	m := &runMount{Mount: &buildpb.Mount{Target: path.Clean(s.absolute(spec.Target)), ReadOnly: spec.ReadOnly}}
	switch spec.Type {
	case instructions.MountTypeBind:
		m.files, err = r.filesOf(spec)
	case instructions.MountTypeTmpfs:
		m.Memory = &buildpb.Mount_Memory{Bytes: spec.SizeLimit}
	case instructions.MountTypeCache:
		attributes := attributesOf(spec, 0o755)
		id := digest(cmp.Or(spec.CacheID, m.Target), fmt.Sprint(attributes))
		m.cacheKey = fmt.Sprintf("mount %s/%s", r.job.recipe.Tenant, id)
		if spec.From != "" {
			m.files, err = r.filesOf(spec)
		} else {
			m.files, err = emptyDirectory(attributes)
		}
	case instructions.MountTypeSecret:
		return r.addSecret(spec, m)
	default:
		if spec.Required {
			return errors.New("no SSH agent is forwarded to a build; give it a key with --mount=type=secret")
		}
		r.job.log.note(levelWarn, "Left out --mount=type=%s, since no SSH agent is forwarded to a build", spec.Type)
		return nil
	}
	if m.Target == "/" {
		return errors.New("it needs a target other than /")
	}
	r.mounts = append(r.mounts, m)
	return err
}

func attributesOf(spec *instructions.Mount, permissions uint64) rootfs.Attributes {
	return rootfs.Attributes{
		Permissions: uint32(*cmp.Or(spec.Mode, &permissions)) & 0o7777,
		UID:         uint32(*cmp.Or(spec.UID, new(uint64))),
		GID:         uint32(*cmp.Or(spec.GID, new(uint64))),
	}
}

func (r *runStep) filesOf(spec *instructions.Mount) (*copier.Copy, error) {
	tree, err := r.treeOf(spec.From, spec.Source)
	if err != nil {
		return nil, err
	}
	file := tree.Stat(spec.Source)
	if !file.Exists() {
		return nil, fmt.Errorf("in %.100s, %.200s does not exist", cmp.Or(spec.From, "the context"), spec.Source)
	}
	return mounted(file), nil
}

func emptyDirectory(attributes rootfs.Attributes) (*copier.Copy, error) {
	tree := rootfs.New()
	err := tree.Mkdir("/", attributes)
	return mounted(tree.Stat("/")), err
}

// mounted returns what writes the archive that fills a mount.
func mounted(file rootfs.File) *copier.Copy {
	source := copier.Source{File: file, Name: buildpb.MountedName, Whole: true}
	return &copier.Copy{Sources: []copier.Source{source}, To: rootfs.New(), Destination: "/"}
}

// addSecret leaves out one that has not been given, as Docker does.
func (r *runStep) addSecret(spec *instructions.Mount, m *runMount) error {
	id := cmp.Or(spec.Source, spec.CacheID, path.Base(spec.Target))
	if _, isGiven := r.docker.spec.Secrets[id]; !isGiven {
		if spec.Required {
			return fmt.Errorf("the secret %.80s is required; give it with --secret id=%.80[1]s,src=FILE", id)
		}
		return nil
	}
	if spec.Env != nil {
		r.secretEnv[cmp.Or(*spec.Env, id)] = id
	}
	if spec.Target == "" && spec.Env != nil {
		return nil
	}
	if spec.Target == "" {
		m.Target = path.Join("/run/secrets", path.Base(id))
	}
	attributes := attributesOf(spec, 0o400)
	m.File = &buildpb.Mount_File{Mode: attributes.Permissions, Uid: attributes.UID, Gid: attributes.GID}
	m.secret = id
	r.mounts = append(r.mounts, m)
	return nil
}

// inputs leave out the contents of secrets and of caches, as Docker's do.
func (r *runStep) inputs() ([]string, error) {
	inputs := []string{describe(r.action), fmt.Sprint(r.secretEnv)}
	for _, m := range r.mounts {
		inputs = append(inputs, m.cacheKey, m.secret)
		if m.files == nil {
			continue
		}
		contents, err := m.files.Digest(r.job.ctx)
		if err != nil {
			return nil, err
		}
		inputs = append(inputs, contents)
	}
	return inputs, nil
}

func (r *runStep) act(in *sandbox) error {
	for name, id := range r.secretEnv {
		r.action.Env[name] = string(r.docker.spec.Secrets[id])
	}
	for i, m := range r.mounts {
		if m.secret != "" {
			m.File.Contents = r.docker.spec.Secrets[m.secret]
		}
		if err := r.fill(in, i); err != nil {
			return fmt.Errorf("filling %.200s: %w", m.Target, err)
		}
	}
	output := newMask(r.job.log, r.docker.spec.Secrets)
	err := in.Act(r.job.ctx, r.action, nil, output)
	output.Flush()
	if err != nil {
		return errors.New(string(output.hide([]byte(err.Error()))))
	}
	for i, m := range r.mounts {
		if m.cacheKey == "" || m.ReadOnly {
			continue
		}
		drain := &buildpb.Action{Kind: &buildpb.Action_Drain{Drain: uint32(i)}}
		write := func(w io.Writer) error { return in.Act(r.job.ctx, drain, nil, w) }
		kept, err := r.job.blobs.put(r.job.ctx, m.cacheKey, write)
		if err != nil {
			return fmt.Errorf("keeping the cache %.200s: %w", m.Target, err)
		}
		kept.Close()
		r.docker.caches[m.cacheKey] = true
	}
	return nil
}

func (r *runStep) fill(in *sandbox, index int) error {
	m := r.mounts[index]
	if m.files == nil {
		return nil
	}
	action := &buildpb.Action{Kind: &buildpb.Action_Fill{Fill: uint32(index)}}
	if m.cacheKey != "" && (!r.job.forced || r.docker.caches[m.cacheKey]) {
		if kept := r.job.blobs.get(r.job.ctx, m.cacheKey); kept != nil {
			defer kept.Close()
			return in.Act(r.job.ctx, action, kept, io.Discard)
		}
	}
	files, w := io.Pipe()
	var writing sync.WaitGroup
	defer writing.Wait()
	defer files.Close()
	writing.Go(func() { w.CloseWithError(m.files.Write(r.job.ctx, w)) })
	return in.Act(r.job.ctx, action, files, io.Discard)
}
