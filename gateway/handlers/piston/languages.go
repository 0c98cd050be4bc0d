package piston

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"skerry.dev/skerry/proto/guestpb"
)

// A language is one that the stock image has. Its names are Piston's.
type language struct {
	name    string
	aliases []string
	// runtime names the program, where that is not the language's own.
	runtime string
	// printVersion is a shell command whose output has the version, as the first three numbers with dots.
	printVersion string
	// prepare gives a job's stages their programs. No shell reads the job's own text.
	prepare func(*job)
}

const typescriptDir = "/usr/local/lib/node_modules/typescript"

var languages = []*language{
	{
		name: "awk", aliases: []string{"mawk"}, runtime: "mawk",
		printVersion: "mawk -W version",
		prepare: func(j *job) {
			j.run.Args = append([]string{"/usr/bin/mawk", "-f", asArgument(j.main().Path), "--"}, j.asked.Args...)
		},
	},
	{
		name: "bash", aliases: []string{"sh"},
		printVersion: "bash --version",
		prepare:      interpretWith("/usr/bin/bash"),
	},
	{
		name: "c", aliases: []string{"gcc"}, runtime: "gcc",
		printVersion: "gcc -dumpfullversion",
		prepare:      prepareC,
	},
	{
		name: "dash", aliases: []string{"dash"},
		printVersion: "dpkg-query --show dash",
		prepare:      interpretWith("/usr/bin/dash"),
	},
	{
		name: "javascript", aliases: []string{"node-javascript", "node-js", "javascript", "js"}, runtime: "node",
		printVersion: "node --version",
		prepare:      interpretWith("/usr/bin/node"),
	},
	{
		name: "perl", aliases: []string{"pl"},
		printVersion: "perl -e 'print $^V'",
		prepare:      interpretWith("/usr/bin/perl"),
	},
	{
		name: "python", aliases: []string{"py", "py3", "python3"},
		printVersion: "python3 --version",
		prepare:      interpretWith("/usr/bin/python3"),
	},
	{
		name: "sqlite3", aliases: []string{"sqlite", "sql"},
		printVersion: "sqlite3 -version",
		prepare:      prepareSQLite,
	},
	{
		name: "typescript", aliases: []string{"ts", "node-ts", "tsc"},
		printVersion: `grep '"version"' ` + typescriptDir + "/package.json", // the compiler is slow to start
		prepare:      prepareTypeScript,
	},
}

// findLanguage returns nil if none has that name or alias.
func findLanguage(text string) *language {
	text = strings.ToLower(strings.TrimSpace(text))
	for _, l := range languages {
		if l.name == text || slices.Contains(l.aliases, text) {
			return l
		}
	}
	return nil
}

var plainFileName = regexp.MustCompile(`^\w.*\.`)

// asArgument keeps a file's name from being read as an option, or as a subcommand such as node's inspect.
func asArgument(name string) string {
	if plainFileName.MatchString(name) {
		return name
	}
	return "./" + name
}

func interpretWith(program string) func(*job) {
	return func(j *job) { j.run.Args = append([]string{program, asArgument(j.main().Path)}, j.asked.Args...) }
}

// sources returns the main file, and the other text that has the language's extension or none.
func (j *job) sources(extension string) (found []*file) {
	main := j.main()
	for i := range j.files {
		f := &j.files[i]
		if f == main || f.isText && slices.Contains([]string{extension, ".code", ""}, path.Ext(f.Path)) {
			found = append(found, f)
		}
	}
	return found
}

func prepareC(j *job) {
	// Piston's older GCC only warns of implicit declarations and the like, and -fpermissive does the same.
	j.compile.Args = []string{"/usr/bin/gcc", "-std=gnu11", "-fpermissive", "-x", "c"}
	for _, f := range j.sources(".c") {
		j.compile.Args = append(j.compile.Args, asArgument(f.Path))
	}
	j.compile.Args = append(j.compile.Args, "-lm", "-o", "a.out")
	j.run.Args = append([]string{"./a.out"}, j.asked.Args...)
}

// nodeDeclarations stand in for Node's own types, which the image lacks.
const (
	nodeDeclarationsPath = ".node.d.ts"
	nodeDeclarations     = "declare var process: any, require: any, module: any, Buffer: any, __dirname: string\n" +
		"declare module '*'\n"
)

func prepareTypeScript(j *job) {
	j.compile.Args = []string{
		"/usr/bin/node", typescriptDir + "/bin/tsc", "--target", "es2022", "--module", "commonjs",
		"--moduleDetection", "force", "--esModuleInterop", "--skipLibCheck", nodeDeclarationsPath,
	}
	for _, f := range j.sources(".ts") {
		f.Path = strings.TrimSuffix(f.Path, ".ts") + ".ts"
		j.compile.Args = append(j.compile.Args, asArgument(f.Path))
	}
	compiled := strings.TrimSuffix(j.main().Path, ".ts") + ".js"
	j.run.Args = append([]string{"/usr/bin/node", asArgument(compiled)}, j.asked.Args...)
	declarations := guestpb.BatchFile{Path: nodeDeclarationsPath, Content: []byte(nodeDeclarations)}
	j.files = append(j.files, file{BatchFile: declarations})
}

// prepareSQLite puts the arguments in the table argv, as Piston does. The code takes the place of stdin.
func prepareSQLite(j *job) {
	script := []byte("create table argv (arg text);")
	for _, arg := range j.asked.Args {
		script = fmt.Appendf(script, "insert into argv values (cast(x'%x' as text));", arg)
	}
	j.run.Args = []string{"/usr/bin/sqlite3"}
	j.run.Stdin = slices.Concat(script, []byte("\n"), j.main().Content)
}
