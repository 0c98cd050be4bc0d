package interp

import (
	_ "embed"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// dialect is code for what Jupyter's protocol has no message for. Any part may
// be missing, but the three for variables go together.
type dialect struct {
	setup           string
	setEnv, saveEnv func(map[string]string) string
	restoreEnv      string // undoes all since saveEnv, to the variables that it named
	reseed          string
	seeding         string   // a cell with this text in it has chosen its own seed
	threading       []string // a cell with any of these in its text may start threads
	// showsOwnOutput is set if the process's stdout and stderr belong to its cells.
	// Most kernels put their logs there, or a copy of what they publish.
	showsOwnOutput bool
}

//go:embed skerry_kernel/randomness.py
var randomnessSource string

// loadRandomness makes a module of randomnessSource, and leaves no name among the user's.
const loadRandomness = `exec(%q + "\ngenerators = Generators()", vars(
	__import__('sys').modules.setdefault('skerry_randomness', __import__('types').ModuleType('skerry_randomness'))))`

func dialectOf(language string) dialect {
	switch language {
	case "r":
		return dialect{
			// R would exit at an interrupt that came just before or after a cell.
			setup: `options(interrupt = function() invokeRestart("resume"))`,
			setEnv: func(env map[string]string) string {
				names, values := quoteEnv(env)
				const form = "base::do.call(base::Sys.setenv, base::structure(base::list(%s), names = base::c(%s)))"
				return fmt.Sprintf(form, values, names)
			},
			saveEnv: func(env map[string]string) string {
				names, _ := quoteEnv(env)
				return fmt.Sprintf("base::options(skerry.env = base::Sys.getenv(base::c(%s), NA, names = TRUE))", names)
			},
			restoreEnv: `base::local({
				saved <- getOption("skerry.env")
				options(skerry.env = NULL)
				Sys.unsetenv(names(saved))
				if (any(!is.na(saved))) do.call(Sys.setenv, as.list(saved[!is.na(saved)]))
			}, base::new.env(parent = base::baseenv()))`,
			reseed: `base::set.seed(base::local({
				source <- file("/dev/urandom", "rb", raw = TRUE)
				seed <- readBin(source, "integer")
				close(source)
				seed
			}, base::new.env(parent = base::baseenv())))`,
			seeding:        "set.seed(",
			showsOwnOutput: true,
		}
	case "java":
		return javaDialect()
	case "python":
		return dialect{
			setEnv: func(env map[string]string) string {
				names, values := quoteEnv(env)
				return fmt.Sprintf("__import__('os').environ.update(__import__('builtins').zip([%s], [%s]))", names, values)
			},
			saveEnv: func(env map[string]string) string {
				names, _ := quoteEnv(env)
				return fmt.Sprintf("__skerry_env__ = {name: __import__('os').getenv(name) for name in [%s]}", names)
			},
			restoreEnv: `(lambda env, saved: [env.pop(name, None) if value is None else env.update({name: value})
				for name, value in saved.items()])(__import__('os').environ, __skerry_env__); del __skerry_env__`,
			threading: []string{".start(", ".submit("},
			setup:     fmt.Sprintf(loadRandomness, randomnessSource),
			reseed:    "__import__('skerry_randomness').generators.reseed()",
		}
	}
	return dialect{}
}

// quoteEnv returns lists of string literals, which R and Python read as Go does.
func quoteEnv(env map[string]string) (names, values string) {
	var quotedNames, quotedValues []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		quotedNames = append(quotedNames, strconv.Quote(name))
		quotedValues = append(quotedValues, strconv.Quote(env[name]))
	}
	return strings.Join(quotedNames, ", "), strings.Join(quotedValues, ", ")
}
