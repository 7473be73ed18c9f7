package yamlnode_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

func parse(t *testing.T, text string) *yaml.Node {
	t.Helper()
	docs, err := yamlnode.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return docs[0].Content[0]
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

type named struct {
	Name string `json:"name"`
}

type server struct {
	named
	Port    int32             `json:"port"`
	TLS     *bool             `json:"tls"`
	Labels  map[string]string `json:"labels"`
	Peers   []named           `json:"peers"`
	Since   *time.Time        `json:"since"`
	Address *netip.Addr       `json:"address"`
	Status  any               `json:"status"`
}

func describe(problems []yamlnode.Problem) []string {
	var lines []string
	for _, p := range problems {
		lines = append(lines, fmt.Sprintf("%d %s: %s", p.Node.Line, p.Field, p.Text))
	}
	return lines
}

func TestDecoderJSON(t *testing.T) {
	for name, test := range map[string]struct {
		text     string
		strict   bool
		want     string
		warnings []string
		errors   []string
	}{
		"every kind of field": {
			text: "name: a\nport: 0x50\ntls: yes\nsince: '2001-12-14T00:00:00Z'\naddress: 127.0.0.1\nstatus: {1: [x]}",
			want: `{"address":"127.0.0.1","name":"a","port":80,"since":"2001-12-14T00:00:00Z","status":null,"tls":true}`,
		},
		"aliases and merge keys": {
			text: "labels: &l {name: a}\npeers: [*l, {<<: *l}]",
			want: `{"labels":{"name":"a"},"peers":[{"name":"a"},{"name":"a"}]}`,
		},
		"a patch": {
			text: "tls: null\nport:\nlabels: {a: , b: null}\npeers: [null, {$patch: replace}]",
			want: `{"labels":{"a":"","b":null},"peers":[{"$patch":"replace"}],"tls":null}`,
		},
		"slips in a patch": {
			text: "Name: 1\nprt: 1\nunheard: 1",
			want: `{"name":"1"}`,
			warnings: []string{
				`1 Name: the field is spelt "name", and was read as that`,
				`1 Name: 1 should be in quotes, and was taken as the string "1"`,
				`2 prt: there is no such field, so it has no effect; did you mean "port"?`,
				`3 unheard: there is no such field, so it has no effect`,
			},
		},
		"one field in two spellings": {
			text:     "NAME: a\nname: b",
			want:     `{"name":"b"}`,
			warnings: []string{`1 NAME: the field is spelt "name", and was read as that`},
			errors:   []string{`1 NAME: "name" is given twice; remove one`},
		},
		"strict": {
			text:   "Name: a\npeers:\n- null\n- $patch: delete",
			strict: true,
			want:   `{"peers":[null,{}]}`,
			errors: []string{
				`1 Name: there is no such field; did you mean "name"?`,
				`4 peers[1].$patch: there is no such field; the fields here are name`,
			},
		},
		"wrong types": {
			text: "name: [a]\nport: 1.5\ntls: '1'\nlabels: a\npeers: {}\nsince: soon\naddress: here",
			want: `{"address":null,"labels":null,"name":null,"peers":null,"port":null,"since":null,"tls":null}`,
			errors: []string{
				`1 name: this must be a single value`,
				`2 port: "1.5" must be a whole number, without quotes`,
				`3 tls: "1" must be true or false, without quotes`,
				`4 labels: this must be a mapping (key: value)`,
				`5 peers: this must be a list (- item)`,
				`6 since: "soon" is not a valid time`,
				`7 address: ParseAddr("here"): unable to parse IP`,
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			decoder := yamlnode.Decoder{Strict: test.strict}
			got, err := json.Marshal(decoder.JSON(parse(t, test.text), reflect.TypeFor[server]()))
			if err != nil {
				t.Fatal(err)
			}
			equal(t, string(got), test.want)
			equal(t, describe(decoder.Warnings), test.warnings)
			equal(t, describe(decoder.Errors), test.errors)
		})
	}
}

func TestDecodeKeepsTheFieldsThatAreRight(t *testing.T) {
	decoder := yamlnode.Decoder{Strict: true}
	var got []named
	decoder.Decode(parse(t, "- name: [a]\n- 3\n- name: c"), &got)
	equal(t, got, []named{{}, {}, {Name: "c"}})
	equal(t, describe(decoder.Errors), []string{
		"1 [0].name: this must be a single value",
		"2 [1]: this must be a mapping (key: value)",
	})
}
