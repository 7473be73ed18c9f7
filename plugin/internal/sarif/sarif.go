// Package sarif writes findings as SARIF 2.1.0, which code hosts show beside the lines that they concern.
package sarif

import (
	"encoding/json"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
)

// A Level is the severity of a Finding.
type Level string

// These are the levels that SARIF defines.
const (
	Error   Level = "error"
	Warning Level = "warning"
	Note    Level = "note"
)

// A Finding is one SARIF result: a message about a line of a file.
type Finding struct {
	Rule    string
	Level   Level
	Message string
	// Path is relative to the repository's root, or absolute. Line is 0 for the whole file.
	Path string
	Line int
}

type log struct {
	Schema  string `json:"$schema"`
	Version string `json:"version"`
	Runs    []run  `json:"runs"`
}

type run struct {
	Tool struct {
		Driver driver `json:"driver"`
	} `json:"tool"`
	Results []result `json:"results"`
}

type driver struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	Rules   []rule `json:"rules"`
}

type rule struct {
	ID string `json:"id"`
}

type result struct {
	RuleID  string `json:"ruleId"`
	Level   Level  `json:"level"`
	Message struct {
		Text string `json:"text"`
	} `json:"message"`
	Locations []location `json:"locations"`
}

type location struct {
	Physical struct {
		Artifact struct {
			URI string `json:"uri"`
		} `json:"artifactLocation"`
		Region struct {
			StartLine int `json:"startLine"`
		} `json:"region"`
	} `json:"physicalLocation"`
}

// Encode returns a SARIF log with the findings of one run of fnrunner.
func Encode(version string, findings []Finding) ([]byte, error) {
	r := run{Results: []result{}}
	r.Tool.Driver = driver{Name: "fnrunner", Version: version, Rules: []rule{}}
	for _, finding := range findings {
		if rules := &r.Tool.Driver.Rules; !slices.Contains(*rules, rule{ID: finding.Rule}) {
			*rules = append(*rules, rule{ID: finding.Rule})
		}
		r.Results = append(r.Results, finding.result())
	}
	text, err := json.MarshalIndent(log{
		Schema:  "https://json.schemastore.org/sarif-2.1.0.json",
		Version: "2.1.0",
		Runs:    []run{r},
	}, "", "  ")
	return append(text, '\n'), err
}

func (f Finding) result() result {
	r := result{RuleID: f.Rule, Level: f.Level}
	r.Message.Text = f.Message
	// SARIF reads [text](target) in a message as a link, so a function's brackets are escaped.
	if strings.Contains(f.Message, "](") {
		r.Message.Text = strings.NewReplacer(`\`, `\\`, "[", `\[`, "]", `\]`).Replace(f.Message)
	}
	uri := url.URL{Path: filepath.ToSlash(f.Path)}
	if filepath.IsAbs(f.Path) {
		uri.Scheme = "file"
		uri.Path = "/" + strings.TrimPrefix(uri.Path, "/")
	}
	var l location
	l.Physical.Artifact.URI = uri.String()
	l.Physical.Region.StartLine = max(f.Line, 1)
	r.Locations = []location{l}
	return r
}
