package helm

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// harmlessField matches the fields of a pod that say where and how it runs, and that hand its function no data.
var harmlessField = regexp.MustCompile(`^(metadata\.|spec\.(` +
	`affinity|hostUsers|imagePullSecrets|nodeName|nodeSelector|preemptionPolicy|priorityClassName|resources|runtimeClassName|` +
	`schedulerName|securityContext|terminationGracePeriodSeconds|tolerations|topologySpreadConstraints|` +
	`containers\[[^]]*\]\.(imagePullPolicy|resources|securityContext))\b)`)

// CheckPod fails if a pod could give credentials to a function of a chart's own pipeline.
//
// No source may give it the network, a token, a Secret or outside storage. The caller's own files, from --pod-spec and
// --template-file, may set only harmless fields, because any variable or ConfigMap there could be a credential.
// A template in the cluster may set those, since every function gets them anyway.
func CheckPod(pod *corev1.Pod) error {
	grants := grantsOf(pod)
	for _, origin := range podspec.Origins(pod) {
		isInCluster := strings.Contains(origin.Source, "/") // Such a source is KIND/NAMESPACE/NAME.
		if isInCluster || origin.Source == podspec.SettingsSource || origin.Source == podspec.RewriteSource {
			continue
		}
		if len(origin.Fields) >= podspec.MaxOriginFields {
			grants = append(grants, "more fields than can be checked")
		}
		grants = append(grants, slices.DeleteFunc(origin.Fields, harmlessField.MatchString)...)
	}
	if len(grants) == 0 {
		return nil
	}
	return fmt.Errorf("a chart's own pipeline gets no credentials, but its pod would have %s; "+
		"use --secret-mount, which only --helm-pipeline gets, or limit that --pod-spec or template layer to your own images",
		strings.Join(grants, ", "))
}

func grantsOf(pod *corev1.Pod) []string {
	var grants []string
	if podspec.HasNetwork(pod) {
		grants = append(grants, "the network")
	}
	if podspec.HasServiceAccountToken(pod) {
		grants = append(grants, "a ServiceAccount's token")
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.EmptyDir == nil && volume.ConfigMap == nil && volume.DownwardAPI == nil && volume.Image == nil {
			grants = append(grants, "the volume "+volume.Name)
		}
	}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, variable := range container.Env {
			if variable.ValueFrom != nil && variable.ValueFrom.SecretKeyRef != nil {
				grants = append(grants, "the Secret "+variable.ValueFrom.SecretKeyRef.Name)
			}
		}
		for _, source := range container.EnvFrom {
			if source.SecretRef != nil {
				grants = append(grants, "the Secret "+source.SecretRef.Name)
			}
		}
	}
	return grants
}
