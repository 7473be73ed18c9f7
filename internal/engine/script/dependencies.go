package script

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

func mayRunCode(dependency string) error {
	return problem.Errorf(problem.InstallScripts,
		"%q could run code while it is installed, beside the registry's credentials", dependency)
}

// requirement matches a pip requirement that names a package, with any extras, versions, markers and hashes.
// It does not match options, URLs or paths, which can bypass --only-binary.
var requirement = regexp.MustCompile(
	`^([A-Za-z0-9][\w.-]*\s*(\[[\w\s,.-]*\])?[\s(]*([<>=!~]=?=?\s*[\w.*+!-]+[\s,)]*)*(;[\w\s"'<>=!~.()*-]*)?)?(\s*--hash=\w+:\w+)*$`,
)

var requirementComment = regexp.MustCompile(`(^|\s)#.*`)

// checkRequirements refuses a requirements.txt that could make pip run code.
func checkRequirements(text string) error {
	for line := range strings.Lines(strings.NewReplacer("\\\r\n", " ", "\\\n", " ").Replace(text)) {
		line = strings.TrimSpace(requirementComment.ReplaceAllString(line, ""))
		if !requirement.MatchString(line) {
			return mayRunCode(line)
		}
	}
	return nil
}

// checkPackage refuses a package.json that could make npm run code.
func checkPackage(text string) error {
	var file struct{ Dependencies, OptionalDependencies, PeerDependencies map[string]string }
	if err := json.Unmarshal([]byte(text), &file); err != nil {
		return fmt.Errorf("the dependencies are not a package.json: %w", err)
	}
	for _, group := range []map[string]string{file.Dependencies, file.OptionalDependencies, file.PeerDependencies} {
		for name, wanted := range group {
			// npm builds what it takes from git or a directory, whatever --ignore-scripts says.
			if !strings.HasPrefix(wanted, "npm:") && (strings.ContainsAny(wanted, "/:") || strings.HasPrefix(wanted, ".")) {
				return mayRunCode(name + "@" + wanted)
			}
		}
	}
	return nil
}
