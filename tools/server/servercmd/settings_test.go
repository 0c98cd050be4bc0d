package servercmd

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"

	"skerry.dev/skerry/tools/cli/cmdline"
	"skerry.dev/skerry/tools/cli/settings"
	"skerry.dev/skerry/tools/server/hostconfig"
)

// defaultConfig stands in for the host's own file. onHost sets it.
var defaultConfig = hostconfig.DefaultFile

// rootCommand has this package's commands, put together as the skerry command does it.
func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "skerry",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	loader := hostconfig.Loader{DefaultFile: defaultConfig}
	root.AddCommand(Serve()...)
	root.AddCommand(Deploy(loader)...)
	loader.Attach(root)
	cmdline.FoldRegionFlags(root)
	return root
}

// onHost makes text the default file of a host that has no other settings, and returns its path.
func onHost(t *testing.T, text string, environment ...string) string {
	for _, pair := range os.Environ() {
		name, _, _ := strings.Cut(pair, "=")
		if strings.HasPrefix(name, "SKERRY_") || strings.HasPrefix(name, "OTEL_") || strings.HasSuffix(name, "_BIN") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("SKERRY_ASSETS", t.TempDir()) // what setup has downloaded changes some defaults
	for _, pair := range environment {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
	old := defaultConfig
	t.Cleanup(func() { defaultConfig = old })
	defaultConfig = filepath.Join(t.TempDir(), "skerry.yaml")
	if err := os.WriteFile(defaultConfig, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return defaultConfig
}

// prepared takes a command line as far as its start, and returns the command and what it has said.
func prepared(t *testing.T, line string) (*cobra.Command, string, error) {
	t.Helper()
	cmd, args, err := rootCommand().Find(strings.Fields(line))
	if err == nil {
		err = cmd.ParseFlags(args)
	}
	if err != nil {
		t.Fatal(err)
	}
	var said bytes.Buffer
	cmd.SetErr(&said)
	if cmd.PreRunE != nil {
		err = cmd.PreRunE(cmd, nil)
	}
	return cmd, said.String(), err
}

func wantFlags(t *testing.T, line string, pairs ...string) {
	t.Helper()
	cmd, _, err := prepared(t, line)
	if err != nil {
		t.Fatalf("%s: %v", line, err)
	}
	for _, pair := range pairs {
		name, want, _ := strings.Cut(pair, "=")
		if got := cmd.Flags().Lookup(name).Value.String(); got != want {
			t.Errorf("%s: --%s is %q, not %q", line, name, got, want)
		}
	}
}

func checkConfig(t *testing.T, args ...string) (r hostconfig.Report) {
	t.Helper()
	if os.Getenv("SKERRY_DIR") == "" { // this host's own may hold a deployment
		t.Setenv("SKERRY_DIR", "/nonexistent/skerry")
	}
	var out bytes.Buffer
	root := rootCommand()
	root.SetOut(&out)
	root.SetArgs(append([]string{"config", "check", "--json"}, args...))
	err := root.ExecuteContext(t.Context())
	if json.Unmarshal(out.Bytes(), &r) != nil || r.OK != (err == nil) {
		t.Fatalf("config check gave %v, and:\n%s", err, &out)
	}
	return r
}

func TestPrecedence(t *testing.T) {
	onHost(t, `
reserve-mb: 1
cache-mb: 1
node-memory-mb: 1
frozen-for: 1s
probe-timeout: 1s
egress-allow: 10.1.0.0/16
egress-deny: 10.1.0.0/16
firecracker-bin: /of/the/file
otlp-endpoint: http://127.0.0.1:1
node:
  cache-mb: 2
  node-memory-mb: 2
  frozen-for: 2s
  probe-timeout: 2s
  egress-allow: [10.2.0.0/16]
  egress-deny: []
  jailer-bin: ""
`, "SKERRY_NODE_MEMORY_MB=3", "SKERRY_FROZEN_FOR=3s", "SKERRY_NODE_FROZEN_FOR=4s", "SKERRY_NODE_PROBE_TIMEOUT=4s",
		"FIRECRACKER_BIN=/of/its/variable", "OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:2")
	for _, command := range []string{"node", "serve"} {
		wantFlags(t, command+" --probe-timeout=5s",
			"reserve-mb=1", "cache-mb=2", "node-memory-mb=3", "frozen-for=4s", "probe-timeout=5s",
			"egress-allow=10.2.0.0/16", "egress-deny=", "jailer-bin=", "firecracker-bin=/of/its/variable", "otlp-endpoint=")
		wantFlags(t, command+" --egress-allow=10.5.0.0/16", "egress-allow=10.5.0.0/16")
	}
	wantFlags(t, "doctor", "probe-timeout=4s")
}

func TestDirAndListenMeanWhatEachRoleNeeds(t *testing.T) {
	onHost(t, "dir: /srv/s\nlisten: 127.0.0.1:1\n")
	wantFlags(t, "serve", "dir=/srv/s", "listen=127.0.0.1:1")
	wantFlags(t, "gateway", "dir=/srv/s/gateway", "listen=127.0.0.1:1")
	wantFlags(t, "scheduler", "dir=/srv/s/scheduler")
	wantFlags(t, "node", "dir=/srv/s/node", "listen=")

	file := onHost(t, "dir: /srv/s\ngateway:\n  listen: 127.0.0.1:2\nnode:\n  listen: 127.0.0.1:3\n  dir: fast\n")
	wantFlags(t, "serve", "dir=/srv/s", "listen=127.0.0.1:2")
	wantFlags(t, "node", "dir="+filepath.Join(filepath.Dir(file), "fast"), "listen=127.0.0.1:3")
	_, said, _ := prepared(t, "serve")
	if !strings.Contains(said, ":5: `skerry serve` does not use node.listen") || !strings.Contains(said, "node.dir") {
		t.Errorf("serve said %q", said)
	}
}

func TestInitAndCheckAgreeWithServe(t *testing.T) {
	dir := t.TempDir()
	onHost(t, "dir: "+dir+"\nregion: FRA\ninternal: 127.0.0.1:7500\nposition: 1,2\n")
	wantFlags(t, "join", "dir="+dir, "address=127.0.0.1:7500")
	wantFlags(t, "node purge", "dir="+dir+"/node")
	root := rootCommand()
	root.SetOut(io.Discard)
	root.SetArgs([]string{"init"})
	if err := root.ExecuteContext(t.Context()); err != nil {
		t.Fatal(err)
	}

	onHost(t, "region: sin\nnode:\n  schedulers: a=127.0.0.1:7000\n", "SKERRY_DIR="+dir)
	problems := fmt.Sprint(checkConfig(t).Problems)
	if !strings.Contains(problems, ":1: "+dir+" holds region fra") ||
		!strings.Contains(problems, ":3: --schedulers is only for") {
		t.Error(problems)
	}
}

func TestWhichFileIsRead(t *testing.T) {
	named, flagged := onHost(t, "cache-mb: 2"), onHost(t, "cache-mb: 3")
	onHost(t, "cache-mb: 1", "SKERRY_RESERVE_MB=1")
	wantFlags(t, "node", "cache-mb=1")
	wantFlags(t, "node --flags-only", "cache-mb=10240", "reserve-mb=32")
	wantFlags(t, "node --config="+os.DevNull, "cache-mb=10240", "reserve-mb=1")
	defaultConfig += ".absent"
	wantFlags(t, "node", "cache-mb=10240")
	t.Setenv("SKERRY_CONFIG", named)
	wantFlags(t, "node", "cache-mb=2")
	wantFlags(t, "node --config="+flagged, "cache-mb=3")
	_, _, err := prepared(t, "node --config="+defaultConfig)
	if err == nil || !strings.Contains(err.Error(), "no such file") {
		t.Errorf("a file that was named and is missing gave %v", err)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = `# Zürich
region: no
position: 47.4,8.5
gateway:
  trusted-proxy: 10.0.0.0/8,192.0.2.1
node:
  reserve-mb: 100
  schedulers: a=10.0.0.1:7000,b=10.0.0.2:7000
  upstream-proxy: http://192.0.2.1:3128
  upstream-proxy-resolves: true
`
	effective := func(text string) (values []string) {
		onHost(t, text)
		r := checkConfig(t, "--show")
		for _, s := range r.Settings {
			values = append(values, s.Command+" "+s.Key+"="+s.Value)
		}
		if !r.OK {
			t.Errorf("%q: %v", text, r.Problems)
		}
		return values
	}
	want := effective(clean)
	for _, value := range []string{
		"serve region=no",
		"node reserve-mb=100",
		"gateway trusted-proxy=10.0.0.0/8,192.0.2.1/32",
		"node upstream-proxy-resolves=true",
	} {
		if !slices.Contains(want, value) {
			t.Fatalf("%s is not among %q", value, want)
		}
	}
	with := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	utf16 := func(order unicode.Endianness) string {
		text, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(with("\n", "\r\n"))
		return text
	}
	for name, text := range map[string]string{
		"BOM":             "\ufeff" + clean,
		"UTF-16LE":        utf16(unicode.LittleEndian),
		"UTF-16BE":        utf16(unicode.BigEndian),
		"Latin-1 comment": with("ü", "\xfc"),
		"CRLF":            with("\n", "\r\n"),
		"CR":              with("\n", "\r"),
		"trailing blanks": with("\n", " \t\n"),
		"no-break spaces": with(" ", "\u00a0"),
		"no last newline": strings.TrimSpace(clean),
		"markers":         "---\n" + clean + "...\n---\n",
		"quoted":          with("100", `" 100 "`, "true", "'True'", "region: no", `region: "no"`),
		"leading zero":    with("100", "0100"),
		"yes":             with("true", "YES"),
		"upper case":      with("region: no", "Region: NO", "node:", "NODE:"),
		"key styles":      with("reserve-mb", "reserve_mb", "trusted-proxy", "trustedProxy"),
		"spaced commas":   with(",", " , "),
		"flow lists":      with("47.4,8.5", "[47.4, 8.5]", "10.0.0.0/8,192.0.2.1", "[10.0.0.0/8, 192.0.2.1]"),
		"block list":      with("10.0.0.0/8,192.0.2.1", "\n  - 10.0.0.0/8\n  - 192.0.2.1"),
		"mapping":         with("a=", "\n    a: ", ",b=", "\n    b: "),
		"empty keys":      clean + "  store:\nscheduler:\n",
	} {
		if got := effective(text); !slices.Equal(got, want) {
			t.Errorf("%s: got %q", name, slices.DeleteFunc(got, func(value string) bool { return slices.Contains(want, value) }))
		}
	}
}

func TestCheckReportsEveryProblemWithItsLine(t *testing.T) {
	lines := [][2]string{
		{"posiion: 1,2", `unknown key "posiion"; did you mean position?`},
		{"region: eu-west", "region name"},
		{"pool: 5000", "from 0 to 1000"},
		{"gatway: {}", "did you mean gateway?"},
		{"gateway:"},
		{"  public-url: example.com", "must be like https://"},
		{"  geoip: absent.mmdb", "absent.mmdb"},
		{"  tls-cert: a.pem, b.pem", "--tls-key"},
		{"  cache-mb: 1", "move it to the top level or under `node:`"},
		{"scheduler:"},
		{"  node-grace: 1ms", "at least"},
		{"  paused-retention: 7d", "a time such as"},
		{"  snapshot-entries: -1", "out of range"},
		{"node:"},
		{"  cache-mb: 1"},
		{"  cache_mb: 2", "twice, first on line 15"},
		{"  reserve-mb: -1", "cannot be negative"},
		{"  node-memory-mb: 1,024", "not a whole number"},
		{"  runtime: docker", "--runtime must be"},
		{"  kernel: /dev/null", "ELF"},
		{"  store: gs://bucket", "a directory or an s3://"},
		{"  store-key-file: absent.key", "no such file"},
		{"  ca-bundle: ~/roots.pem", "only a shell expands"},
		{"  upstream-proxy-resolves: on", "needs --upstream-proxy"},
		{"  frozen-for: [1s, 2s]", "takes one value"},
		{"  listen: 8000", "missing port"},
		{"  dns: [resolver]", "an address and a port"},
	}
	var text string
	for _, line := range lines {
		text += line[0] + "\n"
	}
	file := onHost(t, text)
	problems := checkConfig(t).Problems
	for i, line := range lines {
		at := slices.IndexFunc(problems, func(p settings.Problem) bool {
			return p.File == file && p.Line == i+1 && strings.Contains(p.Message, line[1])
		})
		if line[1] != "" && at < 0 {
			t.Errorf("nothing says %q of line %d, %s", line[1], i+1, line[0])
		} else if line[1] != "" {
			problems = slices.Delete(problems, at, at+1)
		}
	}
	if len(problems) > 0 {
		t.Errorf("more problems than expected: %v", problems)
	}
}

func TestFilesThatCannotBeRead(t *testing.T) {
	for text, want := range map[string]string{
		"node:\n\tcache-mb: 1\n":                  ":2: this line is indented with a tab",
		"node:\n  cache-mb: 1\n\treserve-mb: 1\n": ":3: this line is indented with a tab",
		"pool: 1\n  region: fra\n":                ":2: this is not YAML",
		"# a comment\npool:1\n":                   ":2: expected lines such as `key: value`",
		"pool: 1\n---\npool: 2\n":                 ":3: a second YAML document",
		"novelty: 1\nversion: 2\n":                `:2: the file has version "2"`,
		"node.cache-mb: 1\n":                      ":1: unknown key \"node.cache-mb\"; put \"cache-mb\" on a line of its own",
		"gateway:\n  node:\n    cache-mb: 1\n":    ":2: the section node cannot be inside gateway",
		"dir: /srv/z\xfcrich\n":                   ":1: dir: it is not UTF-8",
		"p\x00o\x00":                              "is not text",
		strings.Repeat("# filler\n", 120_000):     "more than 1 MiB",
	} {
		onHost(t, text)
		if problems := checkConfig(t).Problems; len(problems) != 1 || !strings.Contains(problems[0].Error(), want) {
			t.Errorf("%.40q gave %v", text, problems)
		}
		if _, _, err := prepared(t, "scheduler"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("a start with %.40q gave %v", text, err)
		}
	}
}

func TestAStartNamesTheLineOfWhatItRefuses(t *testing.T) {
	file := onHost(t, "\nprobe-timeout: -1s\n")
	root := rootCommand()
	root.SetArgs([]string{"doctor"})
	err := root.ExecuteContext(t.Context())
	if err == nil || !strings.HasPrefix(err.Error(), file+":2: --probe-timeout") {
		t.Error(err)
	}
}

func TestSecretsAreNeverShown(t *testing.T) {
	proxies := []string{"http://ada:hunter2@192.0.2.1:3128", "ada:hunter2@192.0.2.1", "http://ada:x@hunter2/%@192.0.2.1"}
	for _, proxy := range proxies {
		file := onHost(t, "upstream-proxy: "+proxy, "SKERRY_ADMIN_KEY=hunter2")
		if err := os.Chmod(file, 0o644); err != nil {
			t.Fatal(err)
		}
		shown, _ := json.Marshal(checkConfig(t, "--show"))
		isMasked := !bytes.Contains(shown, []byte("hunter2")) && bytes.Contains(shown, []byte("****@192.0.2.1"))
		if !isMasked || !bytes.Contains(shown, []byte("chmod")) {
			t.Errorf("%s", shown)
		}
	}
}

func TestVariables(t *testing.T) {
	onHost(t, "", "SKERRY_ADMIN_KEY=k", "SKERRY_URL=u", "SKERRY_PORT=tcp://10.0.0.1:80", "SKERRY_CAHCE_MB=1",
		"SKERRY_NODE_CACHE_MB=lots")
	r := checkConfig(t)
	const note = "$SKERRY_CAHCE_MB: this is not a setting; did you mean SKERRY_CACHE_MB?"
	if len(r.Notes) != 1 || r.Notes[0].Error() != note {
		t.Errorf("notes: %v", r.Notes)
	}
	if len(r.Problems) != 1 || !strings.HasPrefix(r.Problems[0].Error(), "$SKERRY_NODE_CACHE_MB: ") {
		t.Errorf("problems: %v", r.Problems)
	}

	schema := hostconfig.SchemaOf(rootCommand())
	taken := slices.Clone(schema.Foreign)
	for _, section := range append([]string{settings.Top}, hostconfig.Sections...) {
		for _, flag := range schema.Flags(section) {
			variable := schema.Variable(section, flag.Name)
			if slices.Contains(taken, variable) || slices.Contains(hostconfig.Sections, flag.Name) {
				t.Errorf("--%s needs another name, since %s or its key would mean two things", flag.Name, variable)
			}
			taken = append(taken, variable)
		}
	}
}

func TestTheExampleIsInOrder(t *testing.T) {
	example, err := os.ReadFile("../../../deploy/skerry.yaml")
	if err != nil {
		t.Fatal(err)
	}
	set := func(text string) int {
		onHost(t, text)
		r := checkConfig(t, "--show", "serve")
		r.Problems = slices.DeleteFunc(r.Problems, func(p settings.Problem) bool {
			return strings.Contains(p.Message, "/etc/skerry/tls/")
		})
		if len(r.Problems)+len(r.Notes) > 0 {
			t.Error(r.Problems, r.Notes)
		}
		return len(slices.DeleteFunc(r.Settings, func(s hostconfig.Setting) bool {
			return !strings.HasPrefix(s.Source, defaultConfig)
		}))
	}
	disabled := regexp.MustCompile(`(?m)^( *)#([a-z])`)
	if n := set(string(example)); n != 0 {
		t.Errorf("as it is installed, it changes %d settings", n)
	}
	// All but dir, which checkConfig overrides.
	want := len(disabled.FindAll(example, -1)) - 1
	if got := set(disabled.ReplaceAllString(string(example), "$1$2")); got != want {
		t.Errorf("%d of its %d lines have an effect", got, want)
	}
}
