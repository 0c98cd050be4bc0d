// Command fresh writes what a browser needs, beside quickjs-wasi, to run the JavaScript engine: state.bin, which is
// the state of a context that has run nothing, and layout.json. ../runtime/abi.d.ts describes both.
//
// Its arguments are the folder with the engines' files, and the folder to write to.
package main

import (
	"encoding/json"
	"errors"
	"log"
	"os"
	"path/filepath"

	"skerry.dev/skerry/node/worker/quickjs"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: fresh ENGINES_DIR OUT_DIR")
	}
	if err := write(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func write(engines, out string) error {
	e, err := quickjs.Open(engines)
	if err != nil {
		return err
	}
	defer e.Close()
	layout, err := json.MarshalIndent(e.Layout(), "", "  ")
	if err != nil {
		return err
	}
	return errors.Join(
		os.MkdirAll(out, 0o755),
		os.WriteFile(filepath.Join(out, "state.bin"), e.Fresh(), 0o644),
		os.WriteFile(filepath.Join(out, "layout.json"), append(layout, '\n'), 0o644),
	)
}
