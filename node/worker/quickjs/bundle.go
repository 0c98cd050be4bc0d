package quickjs

import (
	"embed"
	"fmt"
	"path"

	"github.com/evanw/esbuild/pkg/api"
)

//go:embed runtime/kernel runtime/library runtime/shared
var sources embed.FS

// bundle returns a script whose value is the function `start` of one half of the runtime.
func bundle(half string) (string, error) {
	const namespace = "embedded"
	embedded := api.Plugin{Name: namespace, Setup: func(build api.PluginBuild) {
		build.OnResolve(api.OnResolveOptions{Filter: "."}, func(a api.OnResolveArgs) (api.OnResolveResult, error) {
			return api.OnResolveResult{Path: path.Join(path.Dir(a.Importer), a.Path), Namespace: namespace}, nil
		})
		build.OnLoad(api.OnLoadOptions{Filter: "."}, func(a api.OnLoadArgs) (api.OnLoadResult, error) {
			source, err := sources.ReadFile(a.Path)
			return api.OnLoadResult{Contents: new(string(source))}, err
		})
	}}
	banner := `(() => { "use strict";`
	if half == "library" {
		// A cell's `const URL = "..."` would hide the class from the library too.
		banner = "with (Object.create(null, Object.getOwnPropertyDescriptors(globalThis))) " + banner
	}
	result := api.Build(api.BuildOptions{
		EntryPoints:   []string{"runtime/" + half + "/main.js"},
		AbsWorkingDir: "/",
		Bundle:        true,
		Format:        api.FormatIIFE,
		GlobalName:    "main",
		Banner:        map[string]string{"js": banner},
		Footer:        map[string]string{"js": `return main.start; })()`},
		KeepNames:     true,
		Plugins:       []api.Plugin{embedded},
	})
	if len(result.Errors) > 0 {
		return "", fmt.Errorf("bundling the runtime: %s", api.FormatMessages(result.Errors, api.FormatMessagesOptions{}))
	}
	return string(result.OutputFiles[0].Contents), nil
}
