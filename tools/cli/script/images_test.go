package script

import (
	"path/filepath"
	"testing"
)

func TestAGuestsNameMakesOnlyANewPlainFile(t *testing.T) {
	dir := t.TempDir()
	for _, test := range [][2]string{
		{"plot é.png", "plot é.png"}, {"plot é.png", "plot é.2.png"},
		{"../../up.png", "_.._.._up.png"}, {"/abs.svg", "_abs.svg"},
		{".png", "_.png"}, {"-rf.png", "_-rf.png"}, {"\x1b[2J$(x).pdf", "__2J__x_.pdf"},
	} {
		file, err := createUnique(dir, test[0])
		if err != nil {
			t.Fatal(err)
		}
		file.Close()
		if file.Name() != filepath.Join(dir, test[1]) {
			t.Errorf("%q became %q, want %q", test[0], file.Name(), test[1])
		}
	}
}
