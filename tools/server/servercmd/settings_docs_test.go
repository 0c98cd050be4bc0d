package servercmd

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"skerry.dev/skerry/tools/cli/settings"
	"skerry.dev/skerry/tools/server/hostconfig"
)

var updateDocs = flag.Bool("update-docs", false, "write the table of docs/configuration.md anew")

func TestDocsListEverySetting(t *testing.T) {
	const (
		path    = "../../../docs/configuration.md"
		command = "go test ./tools/server/servercmd -run TestDocsListEverySetting -update-docs"
		marker  = "<!-- " + command + " -->\n"
	)
	onHost(t, "")
	text, err := os.ReadFile(path)
	prose, table, found := strings.Cut(string(text), marker)
	if err != nil || !found {
		t.Fatalf("%s lacks its table: %v", path, err)
	}
	want := settingsTable(hostconfig.SchemaOf(rootCommand()))
	if *updateDocs {
		if err := os.WriteFile(path, []byte(prose+marker+want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if table != want {
		t.Errorf("the table of settings in docs/configuration.md is out of date; run\n  %s", command)
	}
}

// settingsTable has a row for each meaning that a key has.
func settingsTable(schema *settings.Schema) string {
	table := "\n| Key | Of | Value | Default | Meaning |\n|---|---|---|---|---|\n"
	for _, key := range schema.Flags(settings.Top) {
		var meanings []string
		commands := map[string][]string{}
		for _, section := range hostconfig.Sections {
			if flag := schema.Flag(section, key.Name); flag != nil {
				meaning := describeSetting(flag)
				commands[meaning] = append(commands[meaning], section)
				if !slices.Contains(meanings, meaning) {
					meanings = append(meanings, meaning)
				}
			}
		}
		for _, meaning := range meanings {
			table += fmt.Sprintf("| `%s` | %s | %s |\n", key.Name, strings.Join(commands[meaning], ", "), meaning)
		}
	}
	return table
}

func describeSetting(flag *pflag.Flag) string {
	kind, usage := pflag.UnquoteUsage(flag)
	switch {
	case kind == "":
		kind = "switch"
	case kind == "duration":
		kind = "time"
	case kind == "string":
		kind = "text"
	case kind == "strings":
		kind = "list"
	case strings.Contains(kind, "int"), kind == "float":
		kind = "number"
	}
	value := "`" + settings.Current(flag) + "`"
	if slices.Contains([]string{"``", "`0`", "`0s`", "`0,0`", "`false`"}, value) {
		value = ""
	}
	escape := strings.NewReplacer("|", `\|`, "*", `\*`, "<", `\<`, " (repeatable)", "").Replace
	return escape(kind) + " | " + value + " | " + escape(usage)
}
