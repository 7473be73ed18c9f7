package templating

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
)

// An Operation is one step of a JSON Patch (RFC 6902).
type Operation struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value,omitempty"`
}

// Patch returns the operations that make a pod meet the contract, and warnings for its author. The image is
// used only if [NeedsImage] is true. For a pod that cannot be filled in, the error is [Findings].
//
// The operations name single fields and append to lists, so they can be applied
// to JSON with fields that this package's types do not know.
func Patch(pod *corev1.Pod, wrapperImage string, image Image) (ops []Operation, warnings []string, err error) {
	if violations := Check(pod).Violations(); len(violations) > 0 {
		return nil, nil, violations
	}
	index := functionIndex(&pod.Spec)
	p := newPatcher(pod, index)
	if p.fn.Name != FunctionContainer {
		var warning string
		p.ops, warning = Rename(pod, index)
		warnings = append(warnings, warning)
	}
	if !p.wrap(image) {
		return nil, nil, Findings{{
			Point:   4,
			Field:   fmt.Sprintf("spec.containers[%d].command", index),
			Problem: fmt.Sprintf("the image %s has neither ENTRYPOINT nor CMD", p.fn.Image),
			Remedy:  "set command to the function's program",
		}}
	}
	if toolsVolumeIndex(&pod.Spec) < 0 {
		emptyDir := corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
		push(p, "/spec/volumes", pod.Spec.Volumes, corev1.Volume{Name: ToolsVolume, VolumeSource: emptyDir})
	}
	if toolsMountIndex(p.fn) < 0 {
		push(p, p.at+"/volumeMounts", p.fn.VolumeMounts, corev1.VolumeMount{Name: ToolsVolume, MountPath: toolsDir, ReadOnly: true})
	}
	p.addCopyContainer(wrapperImage)
	return p.ops, warnings, p.err
}

// Apply returns a copy of the pod with the operations applied.
func Apply(pod *corev1.Pod, ops []Operation) (*corev1.Pod, error) {
	doc, podErr := json.Marshal(pod)
	text, opsErr := json.Marshal(ops)
	patch, err := jsonpatch.DecodePatch(text)
	if err := errors.Join(podErr, opsErr, err); err != nil {
		return nil, err
	}
	if doc, err = patch.Apply(doc); err != nil {
		return nil, err
	}
	filled := new(corev1.Pod)
	return filled, json.Unmarshal(doc, filled)
}

// A patcher collects the operations for one pod. It does not change the pod.
type patcher struct {
	pod *corev1.Pod
	// fn is the function's container, and at is its JSON Pointer.
	fn  *corev1.Container
	at  string
	ops []Operation
	err error
}

func newPatcher(pod *corev1.Pod, index int) *patcher {
	return &patcher{pod: pod, fn: &pod.Spec.Containers[index], at: fmt.Sprintf("/spec/containers/%d", index)}
}

// set adds a member or replaces its value.
func set[T any](p *patcher, path string, value T) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false) // Patches are also printed for people to read.
	p.err = errors.Join(p.err, encoder.Encode(value))
	p.ops = append(p.ops, Operation{Op: "add", Path: path, Value: bytes.TrimSpace(text.Bytes())})
}

// push appends items to a list. It creates the list if that is empty, since the JSON may then lack it.
func push[T any](p *patcher, path string, list []T, items ...T) {
	if len(list) == 0 {
		set(p, path, items)
		return
	}
	for _, item := range items {
		set(p, path+"/-", item)
	}
}

// wrap fills in points 2 and 4: the wrapper's command, and the function's argv. It returns false if there is no argv.
func (p *patcher) wrap(image Image) bool {
	if _, argv := splitArgs(p.fn); len(argv) > 0 {
		return true
	}
	command := p.fn.Command
	args := p.fn.Args
	if isWrapped(p.fn) { // The command and the args are the wrapper's, not the function's.
		command = nil
		args = nil
	}
	argv := functionArgv(command, args, image)
	if len(argv) == 0 || argv[0] == "" {
		return false
	}
	if !isWrapped(p.fn) || !slices.Contains(slices.Concat(p.fn.Command, p.fn.Args), "--") {
		argv = slices.Insert(argv, 0, "--")
	}
	if isWrapped(p.fn) {
		push(p, p.at+"/args", p.fn.Args, argv...)
	} else {
		set(p, p.at+"/command", []string{wrapperPath})
		set(p, p.at+"/args", argv)
	}
	// Pin the image that the argv was read from, since its tag may move before the node pulls it.
	if len(command) == 0 && image.Digest != "" && !strings.Contains(p.fn.Image, "@") {
		set(p, p.at+"/image", p.fn.Image+"@"+image.Digest)
	}
	return true
}
