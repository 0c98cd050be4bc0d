package storedtest

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const repo = "../../.."

var (
	writesFiles = regexp.MustCompile(`os\.(WriteFile|Create|CreateTemp|CopyFS)\(|O_CREATE|renameio\.\w+\(|` +
		`stored\.Write\(|bbolt\.Open\(|raftboltdb\.New|lumberjack\.Logger\{`)
	// A version's constant is Format, Version, or the like of sealFormat.
	hasVersion = regexp.MustCompile(`(?m)^\s*(?:const )?(?:\w*Format|\w*[fF]ormatVersion|[vV]ersion) += (\d+)$`)
)

// sources reads testdata/sources.txt. A path has the names of its fixtures, or none.
func sources(t *testing.T) map[string][]string {
	text, err := os.ReadFile("testdata/sources.txt")
	Check(t, err)
	all := map[string][]string{}
	for line := range strings.Lines(string(text)) {
		entry, reason, _ := strings.Cut(line, "#")
		if words := strings.Fields(entry); len(words) == 1 && strings.TrimSpace(reason) == "" {
			t.Errorf("%s has neither a fixture nor a reason", words[0])
		} else if len(words) > 0 {
			all[words[0]] = words[1:]
		}
	}
	return all
}

// goFiles returns the text of each Go file that a person has written, by its path. It leaves out
// the packages that only help tests.
func goFiles(t *testing.T) map[string]string {
	files := map[string]string{}
	Check(t, fs.WalkDir(os.DirFS(repo), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		isBuilt := slices.Contains([]string{"lib", "dist", "testdata", "node_modules"}, entry.Name())
		if entry.IsDir() && (isBuilt || strings.HasPrefix(entry.Name(), ".")) {
			return fs.SkipDir
		}
		if path.Ext(name) != ".go" || strings.HasSuffix(name, ".pb.go") || strings.HasSuffix(path.Dir(name), "test") {
			return nil
		}
		text, err := os.ReadFile(filepath.Join(repo, name))
		files[name] = string(text)
		return err
	}))
	return files
}

// checkSource checks that a file which stores something has fixtures. It returns the path under
// which the file is listed, or "" if it stores nothing.
func checkSource(t *testing.T, listed map[string][]string, name, text string) string {
	version := hasVersion.FindStringSubmatch(text)
	if version == nil && !writesFiles.MatchString(text) {
		return ""
	}
	source := name
	newest := 1
	if version != nil {
		newest, _ = strconv.Atoi(version[1])
	}
	// A file with no version of its own may be listed by a folder that it is in.
	for listed[source] == nil && version == nil && source != "." {
		source = path.Dir(source)
	}
	if listed[source] == nil {
		t.Errorf("%s writes files or has a format's version; "+
			"give what it stores a version and a fixture, and enter it in testdata/sources.txt", name)
	}
	for _, format := range listed[source] {
		if _, err := os.Stat(filepath.Join("testdata", format, strconv.Itoa(newest))); err != nil {
			t.Errorf("%s has no fixture of version %d of %s", name, newest, format)
		}
	}
	return source
}

func TestEveryStoredFormatHasAFixture(t *testing.T) {
	listed := sources(t)
	used := map[string]bool{}
	var tests strings.Builder // those that open fixtures
	for name, text := range goFiles(t) {
		switch {
		case !strings.HasSuffix(name, "_test.go"):
			used[checkSource(t, listed, name, text)] = true
		case strings.Contains(text, "storedtest.Each("):
			tests.WriteString(text)
		}
	}
	for source := range listed {
		if !used[source] {
			t.Errorf("%s stores nothing now; take it out of testdata/sources.txt, and keep its fixtures", source)
		}
	}
	formats, err := os.ReadDir("testdata")
	Check(t, err)
	for _, format := range formats {
		if format.IsDir() && !strings.Contains(tests.String(), strconv.Quote(format.Name())) {
			t.Errorf("no test opens the fixtures of %s", format.Name())
		}
	}
}
