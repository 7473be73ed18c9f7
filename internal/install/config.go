package install

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/expansion"
)

// DefaultWebhookPort is a port that the control planes of private GKE clusters can reach.
const DefaultWebhookPort = 10250

// Config is what differs between installations.
type Config struct {
	WebhookImage, WrapperImage, RunnerImage string
	// Architectures are those that the images have.
	Architectures []string
	// PullSecret is for fnrunner's own images.
	PullSecret string
	WithRunner bool

	// Args, Env and RegistryCA go to both servers.
	Args       []string
	Env        []corev1.EnvVar
	RegistryCA []byte

	PullSecretsFrom []string
	WebhookPort     int32
	HostNetwork     bool
	// Nodes is the number of nodes, or zero if it is not known.
	Nodes int
	// TLSSecret names a Secret whose certificate another controller renews, such as cert-manager.
	TLSSecret string
	// Patches are the user's own, and apply last.
	Patches []string
	Record  Record
}

func (c Config) shapeServer(image string) func(*appsv1.Deployment) {
	return func(d *appsv1.Deployment) {
		pod := &d.Spec.Template.Spec
		server := &pod.Containers[0]
		server.Image = image
		server.Env[0].Value = c.WrapperImage
		server.Args = append(server.Args, c.Args...)
		for _, env := range c.Env {
			// Escape the value, since the kubelet would expand $(NAME) in it.
			server.Env = append(server.Env, corev1.EnvVar{Name: env.Name, Value: expansion.Escape(env.Value)})
		}
		if c.PullSecret != "" {
			pod.ImagePullSecrets = []corev1.LocalObjectReference{{Name: c.PullSecret}}
		}
		architecture := corev1.NodeSelectorRequirement{
			Key:      corev1.LabelArchStable,
			Operator: corev1.NodeSelectorOpIn,
			Values:   c.Architectures,
		}
		pod.Affinity = &corev1.Affinity{
			NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{architecture}}},
			}},
		}
		if len(c.RegistryCA) > 0 {
			mount(
				pod,
				"registry-ca",
				corev1.VolumeSource{
					ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: registryCAName}},
				},
			)
			server.Args = append(server.Args, "--registry-ca-file=/registry-ca/ca.crt")
			// Put the CA's hash into the pod template, so that a new CA restarts the servers, which read it only once.
			metav1.SetMetaDataAnnotation(&d.Spec.Template.ObjectMeta, "fnrunner.dev/registry-ca",
				fmt.Sprintf("%.8x", sha256.Sum256(c.RegistryCA)))
		}
	}
}

func (c Config) shapeWebhook(d *appsv1.Deployment) {
	c.shapeServer(c.WebhookImage)(d)
	record, _ := json.Marshal(c.Record) // Strings always encode.
	metav1.SetMetaDataAnnotation(&d.ObjectMeta, recordAnnotation, string(record))
	pod := &d.Spec.Template.Spec
	server := &pod.Containers[0]
	if c.WebhookPort != 0 && c.WebhookPort != DefaultWebhookPort {
		server.Ports[0].ContainerPort = c.WebhookPort
		server.Ports[1].ContainerPort = c.WebhookPort + 1
		server.Args = append(server.Args, fmt.Sprintf("--port=%d", c.WebhookPort), fmt.Sprintf("--metrics-port=%d", c.WebhookPort+1))
	}
	if c.HostNetwork {
		// Stop an old replica before a new one starts, since only one can listen on a node's port.
		pod.HostNetwork = true
		pod.DNSPolicy = corev1.DNSClusterFirstWithHostNet
		d.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{
			MaxSurge:       new(intstr.FromInt32(0)),
			MaxUnavailable: new(intstr.FromInt32(1)),
		}
		if c.Nodes == 1 {
			d.Spec.Replicas = new(int32(1))
		}
	}
	if c.TLSSecret != "" {
		mount(pod, "tls", corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: c.TLSSecret}})
		server.Args = append(server.Args, "--cert-dir=/tls")
	}
}

func mount(pod *corev1.PodSpec, name string, source corev1.VolumeSource) {
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	pod.Containers[0].VolumeMounts = append(pod.Containers[0].VolumeMounts,
		corev1.VolumeMount{Name: name, MountPath: "/" + name, ReadOnly: true})
}
