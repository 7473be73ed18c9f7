package helm

import (
	"strings"
	"testing"
)

func TestParseFindsTheChart(t *testing.T) {
	for line, want := range map[string]string{
		"template . --name-template app --api-versions a --include-crds": ".",
		"template -gf values.yaml --wait ./chart":                        "./chart",
		"--debug -n template upgrade r --server-side true chart -i":      "chart",
		"--devel r template chart":                                       "chart",
		"install r --server-side chart --newer=x --newest":               "chart",
		"template r -- --chart":                                          "--chart",
		"template chart --help=false":                                    "chart",
		"template r --newer chart":                                       "an error",
		"--logtostderr template chart":                                   "chart",
		"--v 4 template chart -v 4":                                      "chart",
		"--newer template chart":                                         "an error",
		"-x y install r chart":                                           "an error",
		"--newer=x template chart":                                       "chart",
		"--newer list":                                                   "",
		"template chart -h":                                              "",
		"template":                                                       "",
		"help template":                                                  "",
		"-n template list":                                               "",
	} {
		t.Run(line, func(t *testing.T) {
			got := ""
			if command, ok := Parse(strings.Fields(line)); ok && command.Err != nil {
				got = "an error"
			} else if ok {
				got = command.Chart()
			}
			if got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}
