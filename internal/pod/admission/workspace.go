package admission

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// addWorkspace adds the writable directories, and tells the wrapper which mounts it must not reset.
// A pool's pod goes through it too, since another webhook may have added a volume to it.
func (d *draft) addWorkspace(context.Context) error {
	if !hasEvaluatorLabel(d.Pod) || d.in.IsPrebuilt {
		return nil
	}
	arranged := d.Pod.DeepCopy()
	if err := podspec.ArrangeWorkspace(arranged); err != nil {
		return err
	}
	defaults := new(corev1.Pod)
	defaults.Spec.Volumes = arranged.Spec.Volumes
	defaults.Spec.Containers = []corev1.Container{*templating.Function(arranged)}
	ops := underlay(d.Pod, defaults)
	// This variable is the one value that is replaced. If it missed a volume, the wrapper would erase that volume.
	kept := corev1.EnvVar{Name: evaluator.EnvKeepMounts, Value: podspec.Env(arranged, evaluator.EnvKeepMounts)}
	for i, env := range templating.Function(d.Pod).Env {
		if env.Name == kept.Name && env != kept {
			replace := add(fmt.Sprintf("%s/env/%d", functionPointer(d.Pod), i), kept)
			replace.Op = "replace"
			ops = append(ops, replace)
		}
	}
	return d.applyFrom(webhookSource, ops...)
}
