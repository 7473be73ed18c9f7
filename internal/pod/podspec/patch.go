package podspec

import (
	"encoding/json"

	"github.com/kubectl-fnrunner/fnrunner/templating"
)

func encode[T any](value T) json.RawMessage {
	text, _ := json.Marshal(value) // The API's types always encode.
	return text
}

func add[T any](path string, value T) templating.Operation {
	return templating.Operation{Op: "add", Path: path, Value: encode(value)}
}
