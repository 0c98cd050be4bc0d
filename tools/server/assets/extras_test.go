package assets

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"skerry.dev/skerry/proto/directorypb"
)

func TestEachExtraImageHasARecipe(t *testing.T) {
	scripts, _ := filepath.Glob("../../../deploy/extras/*/build.sh")
	var recipes []string
	for _, script := range scripts {
		recipes = append(recipes, filepath.Base(filepath.Dir(script)))
	}
	if listed := slices.Sorted(slices.Values(directorypb.ExtraImages)); !slices.Equal(recipes, listed) {
		t.Errorf("deploy/extras has %q, and directorypb.ExtraImages has %q", recipes, listed)
	}
}

func TestWantedExtras(t *testing.T) {
	for value, want := range map[string]string{
		"":                     fmt.Sprint(directorypb.ExtraImages),
		"none":                 "[]",
		" Languages, desktop ": "[desktop languages]",
		"desktop,kernel":       `has "kernel"; it takes none, or a list of`,
	} {
		t.Setenv(ExtrasVariable, value)
		if got := fmt.Sprint(WantedExtras()); !strings.Contains(got, want) {
			t.Errorf("%q gives %s, want %s", value, got, want)
		}
	}
}
