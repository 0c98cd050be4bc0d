package cells

import (
	"net/http"
	"slices"
	"strings"

	"skerry.dev/skerry/node/cellapi"
	"skerry.dev/skerry/node/cellapi/tools"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/isolatepb"
)

type language struct {
	name, alias string
	engine      isolatepb.Engine
	keywords    string // which no tool can have as its name
	template    string // the isolate that has it
}

var (
	javascript = &language{
		"javascript", "js", isolatepb.Engine_ENGINE_QUICKJS, tools.JavaScriptKeywords, api.TemplateIsolateJS,
	}
	typescript = &language{
		"typescript", "ts", isolatepb.Engine_ENGINE_QUICKJS, tools.JavaScriptKeywords, api.TemplateIsolateJS,
	}
	python = &language{"python", "py", isolatepb.Engine_ENGINE_MONTY, tools.PythonKeywords, api.TemplateIsolatePython}

	languages = []*language{javascript, typescript, python}
)

// languageNamed returns nil if no isolate has such a language.
func languageNamed(name string) *language {
	i := slices.IndexFunc(languages, func(l *language) bool { return name == l.name || name == l.alias })
	if i < 0 {
		return nil
	}
	return languages[i]
}

// findLanguage returns a language of this isolate's. With no name, that is the template's own.
func (s *Service) findLanguage(name string) (*language, error) {
	name = strings.ToLower(name)
	found := languageNamed(name)
	switch {
	case name == "":
		return s.language, nil
	case found == nil:
		return nil, cellapi.Refuse(http.StatusBadRequest,
			"%s has no language %.100q. The template %s is a Linux sandbox with Bash, R, Java and Jupyter kernels",
			s.language.template, name, api.TemplateInterpreter)
	case found.template != s.language.template:
		return nil, cellapi.Refuse(http.StatusBadRequest, "%s has no %s; use the template %s, or %s for both languages",
			s.language.template, found.name, found.template, api.TemplateInterpreter)
	}
	return found, nil
}
