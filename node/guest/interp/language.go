package interp

import (
	"net/http"
	"slices"
	"strings"

	"skerry.dev/skerry/node/cellapi"
	"skerry.dev/skerry/node/cellapi/tools"
)

// language is a kind of kernel.
type language struct {
	name        string // in the API
	aliases     []string
	displayName string // in messages
	// prepare completes the kernel's command.
	prepare func(*launch) (driver, error)
	// checkEnv, if set, refuses variables that a cell cannot be given.
	checkEnv func(map[string]string) error
	// keywords, which no tool can have as its name, are empty if its cells cannot call tools.
	keywords string
}

var (
	python = &language{
		name: "python", aliases: []string{"", "py"}, displayName: "Python", prepare: preparePython,
		keywords: tools.PythonKeywords,
	}
	javascript = &language{
		name: "javascript", aliases: []string{"js"}, displayName: "JavaScript", prepare: prepareNode("js"),
		keywords: tools.JavaScriptKeywords,
	}
	typescript = &language{
		name: "typescript", aliases: []string{"ts"}, displayName: "TypeScript", prepare: prepareNode("ts"),
		keywords: tools.JavaScriptKeywords,
	}
	bash = &language{name: "bash", displayName: "Bash", prepare: prepareBash, checkEnv: checkBashEnv}

	builtInLanguages = []*language{python, javascript, typescript, bash}
)

func (l *language) defaultContextID() string { return cellapi.DefaultContextID(l.name) }

func languageNamed(languages []*language, name string) *language {
	for _, l := range languages {
		if l.name == name || slices.Contains(l.aliases, name) {
			return l
		}
	}
	return nil
}

// findLanguage looks for Jupyter kernels each time that it needs them, since one
// may have been installed a moment ago.
func (s *Service) findLanguage(name string) (*language, error) {
	name = strings.ToLower(name)
	if l := languageNamed(builtInLanguages, name); l != nil {
		return l, nil
	}
	installed, broken := jupyterLanguages(s.config.environment(s.sandboxEnv()))
	if l := languageNamed(installed, name); l != nil {
		return l, nil
	}
	if err := broken[name]; err != nil {
		return nil, cellapi.Refuse(http.StatusBadRequest, "the Jupyter kernel %s cannot be used: %v", name, err)
	}
	if name == "r" || name == "java" {
		return nil, cellapi.Refuse(http.StatusBadRequest,
			"this sandbox has no Jupyter kernel for %s. code-interpreter-v1 has one "+
				"once the operator has run `skerry setup` on its node, or in a checkout `make build`, and restarted it", name)
	}
	var names []string
	for _, l := range slices.Concat(builtInLanguages, installed) {
		names = append(names, l.name)
	}
	return nil, cellapi.Refuse(http.StatusBadRequest,
		"unknown language %.100q; this sandbox has %s. To add one, install its Jupyter kernel",
		name, strings.Join(names, ", "))
}
