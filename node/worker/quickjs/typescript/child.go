package typescript

import (
	"encoding/gob"
	"encoding/json"
	"os"
	"path"
	"runtime/debug"

	"github.com/evanw/esbuild/pkg/api"
)

const (
	childName     = "skerry-typescript"
	maxStackBytes = 16 << 20
	// maxCodeBytes bounds what source can grow to, as when an enum's long value is put in at each use.
	maxCodeBytes = 24 << 20
)

// Every program that has this package can be the child, and so can its tests.
func init() {
	if len(os.Args) == 1 && os.Args[0] == childName {
		serve()
		os.Exit(0)
	}
}

// serve returns when its parent has gone, even in the middle of a request.
func serve() {
	debug.SetMaxStack(maxStackBytes)
	decoder, encoder := gob.NewDecoder(os.Stdin), gob.NewEncoder(os.Stdout)
	for {
		var r request
		if decoder.Decode(&r) != nil {
			return
		}
		// The next request comes only after this answer.
		go func() { _ = encoder.Encode(transform(r)) }()
	}
}

func transform(r request) Result {
	options := api.TransformOptions{
		Loader:         api.LoaderTS,
		Sourcefile:     r.Filename,
		Sourcemap:      api.SourceMapExternal,
		SourcesContent: api.SourcesContentExclude,
		Charset:        api.CharsetUTF8,
		LegalComments:  api.LegalCommentsNone,
		Supported:      map[string]bool{"decorators": false},
	}
	if !path.IsAbs(r.Filename) {
		// A later cell may use an import that this one does not.
		options.TsconfigRaw = `{"compilerOptions": {"verbatimModuleSyntax": true}}`
	}
	transformed := api.Transform(r.Source, options)
	if len(transformed.Errors) > 0 {
		first := transformed.Errors[0]
		fault := &Fault{Message: first.Text, Line: 1}
		if first.Location != nil {
			fault.Line = first.Location.Line
		}
		return Result{Error: fault}
	}
	if len(transformed.Code)+len(transformed.Map) > maxCodeBytes {
		return refusal("the code is over 24 MiB as JavaScript")
	}
	var sourceMap struct{ Mappings string }
	_ = json.Unmarshal(transformed.Map, &sourceMap) // without a map, only the lines in stacks are wrong
	return Result{Code: string(transformed.Code), Mappings: sourceMap.Mappings}
}
