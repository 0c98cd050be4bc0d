package endpoints

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
)

func isolate(t *testing.T) (path string) {
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	for _, name := range []string{NameVariable, URLVariable, APIKeyVariable, AdminKeyVariable} {
		t.Setenv(name, "")
	}
	path, _ = filePath()
	return path
}

func add(t *testing.T, name string) {
	if _, err := Update(func(s *Saved) error {
		return s.Add(Endpoint{Name: name, URL: name + "-url", APIKey: name + "-key"}, false)
	}); err != nil {
		t.Error(err)
	}
}

func TestAURLAndItsKeysComeFromOnePlace(t *testing.T) {
	for name, test := range map[string]struct{ flag, named, url, want string }{
		"the one in use, whatever keys are set": {want: "first-url first-key "},
		"the variables before that":             {url: "env-url", want: "env-url env-key env-admin"},
		"a name before the variables":           {url: "env-url", named: "second", want: "second-url second-key "},
		"the flag before all": {
			url:   "env-url",
			named: "second",
			flag:  "first",
			want:  "first-url first-key ",
		},
		"no other for an unknown name": {url: "env-url", flag: "third", want: "  "},
	} {
		t.Run(name, func(t *testing.T) {
			isolate(t)
			add(t, "first")
			add(t, "second")
			t.Setenv(NameVariable, test.named)
			t.Setenv(URLVariable, test.url)
			t.Setenv(APIKeyVariable, "env-key")
			t.Setenv(AdminKeyVariable, "env-admin")
			e, err := Choose(test.flag)
			if got := e.URL + " " + e.APIKey + " " + e.AdminKey; got != test.want || (err != nil) != (e.URL == "") {
				t.Errorf("got %q (%v), want %q", got, err, test.want)
			}
		})
	}
}

func TestRemovingTheOneInUseChoosesNoOther(t *testing.T) {
	isolate(t)
	add(t, "first")
	add(t, "second")
	if _, err := Update(func(s *Saved) error { return s.Remove("first") }); err != nil {
		t.Fatal(err)
	}
	if e, err := Choose(""); err == nil {
		t.Errorf("chose %s", e.Name)
	}
}

func TestTheFileIsPrivateAndLosesNoChange(t *testing.T) {
	path := isolate(t)
	add(t, "first")
	if err := os.Chmod(path, 0o644); err != nil {
		t.Fatal(err)
	}
	var adding sync.WaitGroup
	for i := range 8 {
		adding.Go(func() { add(t, fmt.Sprint(i)) })
	}
	adding.Wait()
	if saved, err := Load(); err != nil || len(saved.Endpoints) != 9 {
		t.Errorf("loaded %+v, %v", saved, err)
	}
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
		t.Errorf("the file is %v, %v", info, err)
	}
}

func TestAFileThatIsNotUnderstoodIsLeftAlone(t *testing.T) {
	path := isolate(t)
	add(t, "first")
	for text, want := range map[string]string{
		`{"version": 2, "endpoints": {}}`: "upgrade",
		`{"version": 1,`:                  "damaged",
		`{}`:                              "no version",
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := Update(func(*Saved) error { return nil })
		if after, _ := os.ReadFile(path); !strings.Contains(fmt.Sprint(err), want) || string(after) != text {
			t.Errorf("%s gave %v, and is now %s", text, err, after)
		}
	}
}
