package steps

import (
	"archive/tar"
	"bytes"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestALayerHasWhatChanged(t *testing.T) {
	layers := &Layers{Root: t.TempDir()}
	for _, c := range []struct{ script, want string }{
		{"mkdir a b; echo 1 >a/f; echo 2 >b/f; echo 3 >same; touch -d @1 a/f b/f", ""},
		{"true", ""},
		{"echo 4 >same", "same"},
		{"touch -r same ref; echo 5 >same; touch -r ref same; rm ref", ". same"},
		{"rm -r b; mv a b", ". .wh.a b b/f"},
		{"chmod 700 b", "b"},
		{"rm -r b; echo 1 >b; ln -s b link; mkfifo pipe", ". b link->b pipe"},
		{"rm b; mkdir -p b/c", ". b b/c"},
	} {
		cmd := exec.Command("sh", "-ec", c.script)
		cmd.Dir = layers.Root
		var data bytes.Buffer
		if err := cmd.Run(); err != nil {
			t.Fatal(err)
		}
		if err := layers.Take(&data); err != nil {
			t.Fatal(err)
		}
		var names []string
		entries := tar.NewReader(&data)
		for h, err := entries.Next(); err == nil; h, err = entries.Next() {
			names = append(names, strings.TrimSuffix(h.Name+"->"+h.Linkname, "->"))
		}
		slices.Sort(names)
		if strings.Join(names, " ") != c.want {
			t.Errorf("%s: got %q, want %q", c.script, names, c.want)
		}
	}
}
