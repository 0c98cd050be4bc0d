package piston

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/Masterminds/semver/v3"

	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/guestpb"
)

// Limits on a job. docs/piston.md lists them.
const (
	maxBodyBytes     = 8 << 20
	maxFiles         = 1000
	maxFileNameBytes = 250 // which leaves room for an extension
	maxArgs          = 1000
	maxArgBytes      = 100 << 10
	maxSelectorBytes = 256
	maxOutputBytes   = 1 << 20
	maxStageTime     = 4 * time.Minute

	defaultCompileTime = 10 * time.Second
	defaultRunTime     = 3 * time.Second
)

// A job is a request that has been checked. Its language fills in the programs of its stages.
type job struct {
	asked    *api.PistonJob
	language *language
	selector *semver.Constraints
	files    []file
	// compile has no Args if there is nothing to compile.
	compile, run guestpb.Stage
}

// A file is text, which may be code, unless it has come in base64 or hex.
type file struct {
	guestpb.BatchFile
	isText bool
}

// readJob has Piston's words for what Piston refuses too.
func readJob(body *api.PistonJob) (_ *job, err error) {
	switch {
	case body.Language == "":
		return nil, httpx.BadRequest("language is required as a string")
	case body.Version == "":
		return nil, httpx.BadRequest("version is required as a string")
	case body.Files == nil:
		return nil, httpx.BadRequest("files is required as an array")
	}
	j := &job{asked: body, language: findLanguage(body.Language)}
	j.files, err = readFiles(body.Files)
	if err != nil {
		return nil, err
	}
	if j.language == nil || len(body.Version) > maxSelectorBytes {
		return nil, j.errUnknown()
	}
	j.selector, err = semver.NewConstraint(body.Version)
	if err != nil {
		return nil, j.errUnknown()
	}
	if !slices.ContainsFunc(j.files, func(f file) bool { return f.isText }) {
		return nil, httpx.BadRequest("files must include at least one utf8 encoded file")
	}
	if err := checkArgs(body.Args); err != nil {
		return nil, err
	}
	j.compile, err = readLimits("compile",
		body.CompileTimeout, body.CompileCPUTime, body.CompileMemoryLimit, defaultCompileTime)
	if err != nil {
		return nil, err
	}
	j.run, err = readLimits("run", body.RunTimeout, body.RunCPUTime, body.RunMemoryLimit, defaultRunTime)
	// Piston ends the last line, and programs that read by lines rely on that.
	j.run.Stdin = []byte(strings.TrimSuffix(body.Stdin, "\n") + "\n")
	return j, err
}

func (j *job) errUnknown() error {
	return httpx.BadRequest("%.80s-%.80s runtime is unknown", j.asked.Language, j.asked.Version)
}

// accepts reports whether the image has the job's language, in a version that will do.
func (j *job) accepts(installed versions) bool {
	version := installed[j.language.name]
	return version != nil && j.selector.Check(version)
}

func readFiles(asked []api.PistonFile) (files []file, _ error) {
	if len(asked) > maxFiles {
		return nil, httpx.BadRequest("files can have at most %d entries", maxFiles)
	}
	for i, f := range asked {
		if f.Content == nil {
			return nil, httpx.BadRequest("files[%d].content is required as a string", i)
		}
		name := path.Clean(cmp.Or(f.Name, fmt.Sprintf("file%d.code", i)))
		if !filepath.IsLocal(name) || name == "." || len(name) > maxFileNameBytes || strings.Contains(name, "\x00") {
			return nil, httpx.BadRequest(
				"files[%d].name must be a path inside the job's directory, of at most %d bytes and without a NUL",
				i, maxFileNameBytes)
		}
		decoded, err := decode(*f.Content, f.Encoding)
		if err != nil {
			return nil, httpx.BadRequest("files[%d] cannot be read as %.20q: %v", i, f.Encoding, err)
		}
		decoded.Path = name
		files = append(files, decoded)
	}
	return files, nil
}

// standardBase64 also takes the alphabet of URLs, as Piston does.
var standardBase64 = strings.NewReplacer("-", "+", "_", "/")

func decode(content, encoding string) (f file, err error) {
	compact := func() string { return strings.Join(strings.Fields(content), "") }
	switch strings.ToLower(encoding) {
	case "", "utf8", "utf-8":
		f.Content = []byte(content)
		f.isText = true
	case "base64":
		f.Content, err = base64.RawStdEncoding.DecodeString(standardBase64.Replace(strings.TrimRight(compact(), "=")))
	case "hex":
		f.Content, err = hex.DecodeString(compact())
	default:
		err = errors.New("the encodings are utf8, base64 and hex")
	}
	return f, err
}

func checkArgs(args []string) error {
	all := strings.Join(args, "")
	if len(args) > maxArgs || len(all) > maxArgBytes || strings.Contains(all, "\x00") {
		return httpx.BadRequest("args can have at most %d entries and %d bytes, and no NUL", maxArgs, maxArgBytes)
	}
	return nil
}

// readLimits takes zero for a limit that is left out.
func readLimits(
	stage string, wallMs, cpuMs, memoryBytes float64, fallback time.Duration,
) (limits guestpb.Stage, err error) {
	limits.OutputBytes = maxOutputBytes
	const beyondAnyMachine = 1 << 60
	if memoryBytes > 0 { // clients send -1 for none
		limits.MemoryBytes = int64(min(max(memoryBytes, 1), beyondAnyMachine))
	}
	limits.WallTime, err = readTime(stage+"_timeout", wallMs, fallback)
	if err != nil {
		return limits, err
	}
	limits.CPUTime, err = readTime(stage+"_cpu_time", cpuMs, max(limits.WallTime, fallback))
	return limits, err
}

func readTime(field string, ms float64, fallback time.Duration) (time.Duration, error) {
	switch {
	case ms < 0:
		return 0, httpx.BadRequest("%s must be non-negative", field)
	case ms > float64(maxStageTime.Milliseconds()):
		return 0, httpx.BadRequest("%s cannot exceed the configured limit of %d", field, maxStageTime.Milliseconds())
	}
	return cmp.Or(time.Duration(ms*float64(time.Millisecond)), fallback), nil
}

// main returns the first file that is text.
func (j *job) main() *file {
	return &j.files[slices.IndexFunc(j.files, func(f file) bool { return f.isText })]
}

// batch returns what the guest is to do. It may be called only once.
func (j *job) batch() (guestpb.Batch, error) {
	j.language.prepare(j)
	batch := guestpb.Batch{Env: []string{"PISTON_LANGUAGE=" + j.language.name}}
	for _, f := range j.files {
		batch.Files = append(batch.Files, f.BatchFile)
	}
	if j.compile.Args != nil {
		batch.Stages = append(batch.Stages, j.compile)
	}
	batch.Stages = append(batch.Stages, j.run)
	return batch, checkDistinct(batch.Files)
}

// checkDistinct refuses two files of one name, and a file that is another's directory.
func checkDistinct(files []guestpb.BatchFile) error {
	count := map[string]int{}
	for _, f := range files {
		count[f.Path]++
	}
	for _, f := range files {
		if count[f.Path] > 1 {
			return httpx.BadRequest("two files have the name %q", f.Path)
		}
		for dir := path.Dir(f.Path); dir != "."; dir = path.Dir(dir) {
			if count[dir] > 0 {
				return httpx.BadRequest("%q is the name of a file, and the directory of %q", dir, f.Path)
			}
		}
	}
	return nil
}
