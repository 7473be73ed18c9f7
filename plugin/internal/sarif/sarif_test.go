package sarif_test

import (
	"encoding/json"
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/sarif"
)

func TestEncode(t *testing.T) {
	text, err := sarif.Encode("v1", []sarif.Finding{
		{Rule: "r", Level: sarif.Error, Message: "see [this](http://a.test)", Path: "my dir/a.yaml", Line: 3},
		{Rule: "r", Level: sarif.Note, Message: "items[0]", Path: "b.yaml"},
	})
	if err != nil {
		t.Fatal(err)
	}
	const want = `{
		"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0",
		"runs": [{
			"tool": {"driver": {"name": "fnrunner", "version": "v1", "rules": [{"id": "r"}]}},
			"results": [
				{"ruleId": "r", "level": "error", "message": {"text": "see \\[this\\](http://a.test)"},
				 "locations": [{"physicalLocation": {"artifactLocation": {"uri": "my%20dir/a.yaml"}, "region": {"startLine": 3}}}]},
				{"ruleId": "r", "level": "note", "message": {"text": "items[0]"},
				 "locations": [{"physicalLocation": {"artifactLocation": {"uri": "b.yaml"}, "region": {"startLine": 1}}}]}
			]
		}]
	}`
	var got, wanted any
	if err := errors.Join(json.Unmarshal(text, &got), json.Unmarshal([]byte(want), &wanted)); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(wanted, got); diff != "" {
		t.Error(diff)
	}
}
